use hmac::Mac;

use super::*;

const SHIPPED: &str = include_str!("../../../systemd/weftd.toml");

fn read(text: &str) -> Parsed<Draft> {
    let mut draft = Draft::new(false).map_err(|error| error.to_string())?;
    file::apply(&mut draft, text.as_bytes()).map(|()| draft)
}

#[test]
fn values_may_be_spelled_as_people_do() {
    let draft = read(
        "\u{feff}Fabric = ' TCP '\r\nlink_timeout = 90\r\nattach-timeout = '1H 30 min'\r\n\
         allow = ['10.1.0.0/16', '::1']\r\nlisten = '[::1]'\r\nengine-cores = [0, '2 - 4']\r\n\
         [Quota]\r\nbytes = '1.5 gb'\r\njobs = 1_000\r\n[user.root]\r\nbytes = '1G'\r\n",
    );
    let Draft { settings, allow, listen, .. } = draft.unwrap();
    assert_eq!(settings.fabric, FabricChoice::Tcp);
    assert_eq!((settings.link_timeout.as_secs(), settings.attach_timeout.as_secs()), (90, 5400));
    assert_eq!(format!("{allow:?} {listen:?}"), "[10.1.0.0/16, ::1/128] Some([::1]:7383)");
    assert_eq!(settings.engine_cores, [0, 2, 3, 4]);
    let limit = |uid, resource| settings.quotas.limit(uid, resource);
    assert_eq!((limit(1, Resource::Bytes), limit(0, Resource::Bytes)), (3 << 29, 1 << 30));
    assert_eq!(limit(0, Resource::Jobs), 1000);
}

#[test]
fn the_settings_of_rdma_paths_take_decimal_hexadecimal_and_auto() {
    let path = |text| {
        let it = read(text).unwrap().verbs;
        (it.traffic_class, it.service_level, it.partition)
    };
    assert_eq!(path(""), (None, 0, None));
    assert_eq!(path("traffic-class = 'AUTO'\nservice-level = 'auto'"), (None, 0, None));
    let set = "Traffic_Class = 0\nservice-level = ' 3 '\npartition-key = 0x8001";
    assert_eq!(path(set), (Some(0), 3, Some(0x8001)));
    assert_eq!(
        path("traffic-class = '0x6A'\npartition-key = '0X7FFF'"),
        (Some(106), 0, Some(0x7fff))
    );
}

#[test]
fn mistakes_are_named_by_line_and_key() {
    for (text, expected) in [
        ("\nfabric = 'ib'", "line 2: fabric = 'ib': expected one of auto, verbs, tcp"),
        ("fabric = tcp", "line 1: fabric = tcp: string values must be quoted"),
        ("allow = [10.1.0.0/16]", "must be quoted"),
        ("engine-cores = 0-3", "must be quoted"),
        ("lisen = '::1'", "no setting `lisen`; is `listen` meant?"),
        ("[quota]\n\nfabric = 'tcp'", "line 3: fabric = 'tcp': there is no setting `quota.fabric`"),
        ("[quota]\nbytes = '1 potato'", "line 2: bytes = '1 potato': expected a size"),
        ("[quota]\njobs = -1", "expected a count"),
        ("[user.no-such-user]\njobs = 1", "[user.no-such-user]: there is no such user"),
        ("traffic-class = 256", "expected auto or a number from 0 to 255"),
        ("service-level = 16", "from 0 to 15"),
        ("partition-key = 'ffff'", "such as 0x8001"),
        ("partition-key = 0x8000", "the key of no partition"),
        ("link-timeout = 0", "at least 1ms"),
        ("link-timeout = 1\nlink_timeout = 2", "`link-timeout` is set twice"),
        ("engines = true", "not a boolean"),
        ("engine-cores = '3-1'", "expected cores"),
        ("listen = 7383", "line 1: listen = 7383: expected ADDRESS[:PORT]"),
        ("listen = ':7383'", "expected ADDRESS[:PORT]"),
        ("advertise = '10.1.0.010:7383'", "expected ADDRESS[:PORT]"),
        ("\ndevices = ['mlx5_0:one']", "line 2: devices = ['mlx5_0:one']: the device"),
    ] {
        let error = read(text).err().unwrap_or_default();
        assert!(error.contains(expected), "{text:?} gave {error:?}");
    }
    let latin = file::apply(&mut Draft::new(false).unwrap(), b"\n# caf\xe9");
    assert_eq!(latin.unwrap_err(), "line 2: # caf\u{fffd}: save the file as UTF-8");
}

#[test]
fn the_shipped_file_and_the_manual_show_every_setting() {
    let manual = include_str!("../../../docs/daemon.md");
    for Setting { name, default, .. } in SETTINGS {
        let key = name.trim_start_matches("quota-").trim_start_matches("admin-");
        let shown = |line: &&str| line.starts_with(&format!("#{key} = ")) && line.contains(default);
        assert!(SHIPPED.lines().any(|line| shown(&line)), "weftd.toml lacks {name}");
        let row = manual.lines().find(|line| line.starts_with(&format!("| `{name}` |")));
        assert!(row.is_some_and(|row| row.contains(default)), "the manual lacks {name}");
    }
    read(SHIPPED).unwrap();
    let uncomment =
        |line: &'static str| Some(line.trim_start_matches('#')).filter(|it| !it.starts_with(' '));
    let all: Vec<_> = SHIPPED.lines().filter_map(uncomment).collect();
    read(&all.join("\n").replace("weft-admin", "root").replace("alice", "root")).unwrap();
}

#[test]
fn the_file_of_release_0_1_keeps_its_meaning() {
    let draft = read(include_str!("../../../tests/released/0.1/weftd.toml")).unwrap();
    let it = &draft.settings;
    let shown = [
        format!("{:?}", (&it.socket, draft.listen, &draft.allow, draft.advertise)),
        format!("{:?}", (&draft.key_file, it.fabric, &it.devices, it.tcp_driver)),
        format!("{:?}", (it.engines, &it.engine_cores, it.log_level)),
        format!("{:?}", [it.attach_timeout, it.link_timeout, it.drain_timeout]),
        format!("{:?}", (it.metrics, it.admin_group, draft.admin_listen)),
        format!("{:?}", [draft.admin_certificate, draft.admin_key, draft.admin_client_ca]),
    ];
    let expected = [
        r#"("/run/weft/other.sock", Some(0.0.0.0:7000), [10.1.0.0/16, fd00::/8], Some(10.1.0.1:0))"#,
        r#"("cluster.key", Verbs, ["mlx5_0", "mlx5_1:1:3"], Some(Mio))"#,
        "(Some(4), [0, 1, 32], Some(Debug))",
        "[5400s, 45s, 500ms]",
        "(Some(127.0.0.1:7385), Some(0), Some([::]:7384))",
        r#"[Some("admin.crt"), Some("admin.key"), Some("/etc/ssl/admins.crt")]"#,
    ];
    assert_eq!(shown, expected);
    let limits = |uid| Resource::ALL.map(|resource| it.quotas.limit(uid, resource));
    assert_eq!(limits(1000), [10, 256 << 30, u64::MAX, 40, 50, u64::MAX]);
    assert_eq!(limits(1001), [10, 1 << 40, u64::MAX, 40, 50, u64::MAX]);
}

#[test]
fn the_key_of_release_0_1_stays_the_same_key_whatever_editor_saved_it() {
    // From Python's hmac, of the file's 64 digits and the message "weft".
    const EXPECTED: &str = "3fd4602b984059e51cd169632b20e5daa6b4239dcbea8d5aa55a5fc37edf4b61";
    let text = include_str!("../../../tests/released/0.1/cluster.key");
    for text in [text, text.trim(), &format!("\u{feff}{}\r\n\r\n", text.trim())] {
        let mac = ClusterKey::new(text.as_bytes()).unwrap().mac().chain_update("weft");
        assert_eq!(hex::encode(mac.finalize().into_bytes()), EXPECTED);
    }
}
