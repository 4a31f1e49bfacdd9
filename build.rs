//! Compiles `proto/` with protox, so that no protoc is needed.

use std::{env, error::Error, fs, io, path::PathBuf};

use prost::Message;

/// Messages that carry events, and the hub's types that stand in for them, so that an event stays as it arrived.
const RAW_MESSAGES: [(&str, &str); 5] = [
    ("PublishRequest", "Publication"),
    ("SubscribeResponse", "Batch"),
    ("PullResponse", "Batch"),
    ("TailResponse", "Tailed"),
    ("SearchJournalResponse", "Page"),
];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo:rerun-if-changed=proto");
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let mut files = fs::read_dir("proto/changehub/v1")?.map(|file| Ok(file?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let descriptors = protox::compile(files, ["proto"])?;

    tonic_prost_build::configure().build_server(false).btree_map(".").compile_fds(descriptors.clone())?;

    if env::var_os("CARGO_FEATURE_SERVER").is_some() {
        fs::write(out.join("descriptors.bin"), descriptors.encode_to_vec())?;
        fs::create_dir_all(out.join("server"))?;
        let mut services = tonic_prost_build::configure()
            .build_client(false)
            .out_dir(out.join("server"))
            .codec_path("crate::server::codec::WireCodec")
            .extern_path(".changehub.v1", "::changehub::proto");
        for (name, stand_in) in RAW_MESSAGES {
            services = services.extern_path(format!(".changehub.v1.{name}"), format!("crate::hub::{stand_in}"));
        }
        services.compile_fds(descriptors)?;
    }
    Ok(())
}
