//! Generates the admin interface from its `.proto`, with no need for protoc.

#[cfg(not(feature = "admin"))]
fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}

#[cfg(feature = "admin")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "weft/admin/v1/admin.proto";
    const SAVED: &str = "#[derive(serde::Deserialize)] #[serde(default)]";
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).open_file(SOURCE)?;
    let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
    std::fs::write(out.join("admin.descriptors"), compiler.encode_file_descriptor_set())?;

    let mut generator = tonic_prost_build::configure()
        .build_transport(false)
        .message_attribute(".", "#[derive(serde::Serialize)]")
        .message_attribute(".weft.admin.v1.Amounts", SAVED)
        .message_attribute(".weft.admin.v1.Counters", SAVED);
    for (field, name) in [
        ("Node.state", "node::State"),
        ("Job.state", "job::State"),
        ("Rank.state", "rank::State"),
        ("Finding.health", "finding::Health"),
        ("Event.kind", "event::Kind"),
    ] {
        let attribute = format!("#[serde(serialize_with = \"by_name::<{name}, _>\")]");
        generator = generator.field_attribute(format!(".weft.admin.v1.{field}"), attribute);
    }
    Ok(generator.compile_fds(compiler.file_descriptor_set())?)
}
