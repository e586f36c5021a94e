//! Records where RocksDB is, so that the binary also runs by itself, as under a profiler.

fn main() {
    println!("cargo::rerun-if-env-changed=ROCKSDB_LIB_DIR");
    match std::env::var("ROCKSDB_LIB_DIR") {
        Ok(folder) => println!("cargo::rustc-link-arg=-Wl,-rpath,{folder}"),
        Err(_) => println!("cargo::error=ROCKSDB_LIB_DIR is not set: use benches/peers/run"),
    }
}
