//! Generates the messages of the `.proto` files, with no need for protoc.

use prost_types::field_descriptor_proto::{Label, Type};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=weft");
    let mut files = protox::compile(["weft/control/peer.proto"], ["."])?;
    let messages = files.file.iter_mut().flat_map(|file| &mut file.message_type);
    for field in messages.flat_map(|message| &mut message.field) {
        // A nested message that is absent then reads as an empty one, as any other field does.
        if (field.r#type(), field.label(), field.oneof_index)
            == (Type::Message, Label::Optional, None)
        {
            field.set_label(Label::Required);
        }
    }
    // Each request is described at its own message.
    prost_build::Config::new()
        .enum_attribute("Request.ask", "#[allow(missing_docs)]")
        .compile_fds(files)?;
    #[cfg(feature = "admin")]
    generate_admin()?;
    Ok(())
}

#[cfg(feature = "admin")]
fn generate_admin() -> Result<(), Box<dyn std::error::Error>> {
    const SOURCE: &str = "weft/admin/v1/admin.proto";
    const SAVED: &str = "#[derive(serde::Deserialize)] #[serde(default)]";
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
