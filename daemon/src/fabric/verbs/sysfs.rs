//! What only sysfs tells of a device.

use std::fs;
use std::path::{Path, PathBuf};

fn folder(device: &str) -> PathBuf {
    Path::new("/sys/class/infiniband").join(device)
}

/// A port's rate. The file reads `800 Gb/sec (4X XDR)`.
pub fn megabits(device: &str, port: u8) -> Option<u32> {
    let text = fs::read_to_string(folder(device).join(format!("ports/{port}/rate"))).ok()?;
    Some((text.split(' ').next()?.parse::<f64>().ok()? * 1000.0) as u32)
}

/// The traffic class that the site has given a whole port, which NVIDIA's own driver allows.
pub fn traffic_class(device: &str, port: u8) -> Option<u8> {
    let text = fs::read_to_string(folder(device).join(format!("tc/{port}/traffic_class"))).ok()?;
    text.lines().find_map(|line| line.strip_prefix("Global tclass=")?.trim().parse().ok())
}

/// Whether the device leads to the NVSwitch of an HGX board. Some of the PCI functions in its slot
/// say so in their vital product data, which only root may read.
pub fn manages_nvswitch(device: &str) -> bool {
    const MARK: &[u8] = b"SMDL=SW_MNG";
    let own = folder(device).join("device");
    let functions = match own.canonicalize() {
        // A PCI address ends in a dot and the function's number.
        Ok(address) => (0..8).map(|number| address.with_extension(number.to_string())).collect(),
        Err(_) => vec![own],
    };
    let mut data = functions.iter().filter_map(|function| fs::read(function.join("vpd")).ok());
    data.any(|data| data.windows(MARK.len()).any(|window| window == MARK))
}
