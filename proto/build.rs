//! Generates the bindings with protox, so that no `protoc` is needed.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=stillme");
    let mut files: Vec<PathBuf> = fs::read_dir("stillme/v1")?
        .map(|entry| entry.map(|entry| entry.path()))
        .collect::<Result<_, _>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    let mut compiler = protox::Compiler::new(["."])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    let out = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out.join("descriptors.binpb"), compiler.encode_file_descriptor_set())?;
    tonic_prost_build::configure()
        .extern_path(".stillme.v1.PointerEvents", "crate::v1::PointerEvents")
        .compile_fds(compiler.file_descriptor_set())?;

    let stock = out.join("stock");
    fs::create_dir_all(&stock)?;
    tonic_prost_build::configure()
        .build_client(false)
        .out_dir(stock)
        .compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
