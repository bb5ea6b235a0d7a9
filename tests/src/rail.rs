//! A second rail for the guest, which lasts for one case.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::{Bed, Route};

const LINKS: [&str; 5] = [
    "link add veth2 mtu 4200 type veth peer name veth3 mtu 4200",
    "addr add 198.51.100.1/24 dev veth2",
    "addr add 198.51.100.2/24 dev veth3",
    "link set veth2 up",
    "link set veth3 up",
];

/// The devices `rxe2` and `rxe3`, on a network of their own. Dropping it removes them.
pub struct SecondRail(());

impl Bed {
    /// Adds the second rail, on the route that has RDMA devices.
    pub fn second_rail(&self) -> Result<Option<SecondRail>> {
        if self.route != Route::Verbs {
            return Ok(None);
        }
        let rail = SecondRail(());
        LINKS.iter().try_for_each(|words| run("ip", words))?;
        (2..4)
            .try_for_each(|n| run("rdma", &format!("link add rxe{n} type rxe netdev veth{n}")))?;
        self.until("the second rail's ports", || {
            Ok(weftd::fabric::verbs::device_names().len() == 4)
        })?;
        Ok(Some(rail))
    }
}

impl Drop for SecondRail {
    fn drop(&mut self) {
        let steps =
            [("rdma", "link del rxe2"), ("rdma", "link del rxe3"), ("ip", "link del veth2")];
        for (program, words) in steps {
            run(program, words).unwrap_or_else(|error| eprintln!("{error}"));
        }
    }
}

fn run(program: &str, words: &str) -> Result<()> {
    let status = Command::new(program).args(words.split(' ')).status()?;
    ensure!(status.success(), "`{program} {words}` failed");
    Ok(())
}
