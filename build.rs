//! Under the feature `dpdk`, compiles the shim and links it to the system's DPDK.

fn main() {
    println!("cargo::rerun-if-changed=src/port/dpdk/shim.c");
    #[cfg(feature = "dpdk")]
    link_dpdk();
}

#[cfg(feature = "dpdk")]
fn link_dpdk() {
    let find = |is_for_linker| {
        let mut query = pkg_config::Config::new();
        query.atleast_version("22.11").cargo_metadata(is_for_linker).probe("libdpdk")
    };
    let Ok(dpdk) = find(false) else {
        return println!(
            "cargo::error=the feature `dpdk` needs DPDK 22.11 or later, which pkg-config did not \
             find; on Debian and Ubuntu: apt install libdpdk-dev pkgconf"
        );
    };
    let mut shim = cc::Build::new();
    dpdk.include_paths.iter().for_each(|path| _ = shim.flag("-isystem").flag(path));
    // DPDK's inline functions need SSE 4.2 on x86, as all of DPDK does.
    shim.flag_if_supported("-msse4.2").opt_level(3).file("src/port/dpdk/shim.c").compile("shim");
    // The libraries come after the shim, which needs them.
    find(true).expect("it was found a moment ago");
}
