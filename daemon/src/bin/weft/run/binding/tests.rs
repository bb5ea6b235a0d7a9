//! Layouts on a large node, whose files are made up as Linux writes them.

use std::sync::LazyLock;

use clap::Parser;
use proptest::prelude::*;

use super::*;

/// Two sockets of 64 cores, with four NUMA nodes each, and an L3 cache for every 8 cores. The
/// second thread of core N is CPU N + 128.
static NODE: LazyLock<Topology> = LazyLock::new(|| {
    let system = tempfile::tempdir().unwrap();
    let write = |name: String, text: String| {
        let path = system.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text + "\n").unwrap();
    };
    let around = |cpu: usize, cores: usize| {
        let first = cpu % 128 / cores * cores;
        format!("{first}-{},{}-{}", first + cores - 1, first + 128, first + 127 + cores)
    };
    write("node/has_cpu".into(), "0-7".into());
    (0..8).for_each(|node| write(format!("node/node{node}/cpulist"), around(node * 16, 16)));
    for cpu in 0..256 {
        write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), around(cpu, 1));
        write(format!("cpu/cpu{cpu}/topology/core_siblings_list"), around(cpu, 64));
        write(format!("cpu/cpu{cpu}/cache/index3/level"), "3".into());
        write(format!("cpu/cpu{cpu}/cache/index3/shared_cpu_list"), around(cpu, 8));
    }
    Topology::read(system.path(), 0..256)
});

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Line {
    #[command(flatten)]
    options: Options,
}

fn lay_out(line: &str, ranks: usize, threads: usize, taken: &[usize]) -> Option<Vec<Binding>> {
    let policy = Line::parse_from(line.split_whitespace()).options.policy(threads)?;
    policy.lay_out(&NODE, ranks, |cpu| taken.contains(&cpu))
}

fn lists(line: &str, ranks: usize) -> String {
    let bindings = lay_out(line, ranks, 1, &[]).unwrap_or_default().into_iter();
    bindings.map(|it| list(it.allowed)).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_option_gives_its_cpus() {
    for (line, ranks, expected) in [
        ("", 2, "0-63,128-191 64-127,192-255"),
        ("", 3, "0-31,128-159 32-79,160-207 80-127,208-255"),
        ("", 129, ""),
        ("--bind-to none", 2, ""),
        ("--bind-to core", 2, "0,128 1,129"),
        ("--bind-to core:2", 2, "0-1,128-129 2-3,130-131"),
        ("--bind-to hwthread", 3, "0 128 1"),
        ("--bind-to hwthread --map-by core", 2, "0 1"),
        ("--bind-to l3cache", 2, "0-7,128-135 8-15,136-143"),
        ("--map-by numa", 2, "0-15,128-143 16-31,144-159"),
        ("--map-by socket --bind-to core", 3, "0,128 64,192 1,129"),
        ("--map-by socket --bind-to core --rank-by core", 3, "0,128 1,129 64,192"),
        ("--map-by ppr:2:package:PE=2", 3, "0-1,128-129 2-3,130-131 64-65,192-193"),
        ("--map-by ppr:2:core", 3, "0,128 0,128 1,129"),
        ("--map-by node:PE=4", 2, "0-3,128-131 4-7,132-135"),
        ("--map-by numa:PE=32", 2, "0-31,128-159 32-63,160-191"),
        ("--map-by core", 129, ""),
    ] {
        assert_eq!(lists(line, ranks), expected, "{line}");
    }
    assert!(lists("--bind-to core", 129).ends_with("127,255 0,128"));
    assert!(lists("--use-hwthread-cpus", 256).starts_with("0 128 1 "));
}

#[test]
fn nodes_share_no_core() {
    let lists: Vec<_> = NODE.shares(2).iter().map(|share| list(share.numbers())).collect();
    assert_eq!(lists, ["0-63,128-191", "64-127,192-255"]);
}

proptest! {
    #[test]
    fn a_second_job_keeps_off_the_first(first in 1..=128_usize, second in 1..=128_usize) {
        let taken: Vec<_> =
            lay_out("", first, 1, &[]).unwrap().into_iter().flat_map(|it| it.claimed).collect();
        for line in ["", "--map-by core"] {
            let bindings = lay_out(line, second, 1, &taken);
            prop_assert_eq!(bindings.is_some(), first + second <= 128);
            let mut used = BTreeSet::from_iter(taken.clone());
            prop_assert!(bindings.iter().flatten().flat_map(|it| &it.allowed).all(|&it| used.insert(it)));
        }
    }

    #[test]
    fn threads_have_room_or_no_binding(ranks in 1..=128_usize, threads in 1..=64_usize) {
        let bindings = lay_out("", ranks, threads, &[]);
        prop_assert!(bindings.is_some() || ranks * threads > 128);
        if let Some(bindings) = bindings {
            prop_assert_eq!(bindings.len(), ranks);
            prop_assert!(bindings.iter().all(|it| it.allowed.len() >= threads));
            // The daemon counts these as the job's cores.
            prop_assert_eq!(bindings.iter().map(|it| it.allowed.len()).sum::<usize>(), 256);
        }
    }

    #[test]
    fn any_value_is_refused_or_laid_out(
        bind in "(none|core|hwthread|numa|x|)(:([0-9]{1,3}|overload|)){0,2}",
        map in "(ppr:[0-9]{0,2}:)?(slot|node|core|hwthread|numa|)([:,](PE=[0-9]{0,3}|span|)){0,2}",
        ranks in 1..20_usize,
    ) {
        let mut line = Options::default();
        (line.bind_to, line.map_by) = (options::bind_to(&bind).ok(), options::map_by(&map).ok());
        if let Some(bindings) = line.policy(1).and_then(|it| it.lay_out(&NODE, ranks, |_| false)) {
            prop_assert_eq!(bindings.len(), ranks);
            prop_assert!(bindings.iter().all(|it| !it.allowed.is_empty()));
        }
    }
}
