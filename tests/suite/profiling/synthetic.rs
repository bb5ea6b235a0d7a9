//! Pages made from files that the test writes: those of a large job, and damaged ones.

use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut, cast_slice, zeroed_box};
use weft_proto::profile::{self, Counters, Header, Name, Site, Traffic, padded};
use weft_tests::{Bed, Finished, Result, Suite, ensure};

use super::{Profile, items};

const LATE: u32 = 700;
const HOT: usize = 333;
const SECOND: u64 = 1_000_000_000;

pub fn cases(suite: &mut Suite) {
    suite.test("a_page_of_1024_ranks", of_1024_ranks);
    suite.test("damaged_files", from_damaged_files);
}

fn header(rank: u32, size: u32) -> Header {
    let (magic, program, host) = (profile::MAGIC, padded(b"solver"), padded(b"node"));
    Header { magic, rank, size, program, host, ended: 10 * SECOND, ..Header::zeroed() }
}

fn counters(rank: u32, random: &mut fastrand::Rng) -> Box<Counters> {
    let mut counters = zeroed_box::<Counters>();
    let waited = if rank == LATE { SECOND / 10 } else { 4 * SECOND + random.u64(..SECOND / 2) };
    counters.text[..17].copy_from_slice(b"shmem_barrier_all");
    let routine = Name { start: 0, len: 17 };
    counters.sites[0] = Site { routine, calls: 1, busy: SECOND, waited, ..Site::zeroed() };
    counters.teams[0].add(0, waited);
    counters.sizes[3..24].fill_with(|| Traffic { operations: random.u64(1..999), bytes: 1 << 20 });
    (counters.site_count, counters.team_count) = (1, 1);
    counters
}

/// Writes a file with holes, since most of one is zeros.
fn save(bed: &Bed, header: &Header, counters: &Counters, targets: &[Traffic]) -> Result<()> {
    fs::create_dir_all(bed.path("data"))?;
    let file = File::create(bed.path("data").join(header.file_name()))?;
    let (len, [at, targets_at, _]) = header.layout();
    file.set_len(len as u64)?;
    file.write_all_at(bytes_of(header), 0)?;
    for (index, page) in bytes_of(counters).chunks(4096).enumerate() {
        if *page != [0; 4096][..page.len()] {
            file.write_all_at(page, (at + 4096 * index) as u64)?;
        }
    }
    Ok(file.write_all_at(cast_slice(targets), targets_at as u64)?)
}

fn make_page(bed: &Bed) -> Result<Finished> {
    bed.run(bed.weft().arg("profile").arg(bed.path("data")).arg(bed.path("job.html")))
}

/// Every rank sends to every other, which makes the largest heat maps.
fn of_1024_ranks(bed: &Bed) -> Result<()> {
    let mut random = fastrand::Rng::with_seed(20);
    for rank in 0..1024 {
        let traffic = |target| {
            let operations = random.u64(100..200) * if target == HOT { 6 } else { 1 };
            Traffic { operations, bytes: operations << 12 }
        };
        let targets: Vec<_> = (0..1024).map(traffic).collect();
        save(bed, &header(rank, 1024), &counters(rank, &mut random), &targets)?;
    }
    make_page(bed)?.succeeded()?.has("waited for rank 700")?.has("rank 333 is the target")?;
    for name in ["job.html", "job.json"] {
        let len = fs::metadata(bed.path(name))?.len();
        ensure!(len < 5_000_000, "{name} has {len} bytes");
    }
    let Profile { page, data } = Profile::read(bed, "job")?;
    let pairs = items(&data["traffic"]["pairs"]);
    ensure!(
        items(&data["ranks"]).len() == 1024 && pairs[..1024].iter().all(|it| it["target"] == HOT)
    );
    // The name of SVG's namespace is no address.
    let page = page.replace("xmlns=\"http://www.w3.org/2000/svg\"", "");
    let loads = ["://", "src=", "href=", "url(", "<script"].map(|text| page.contains(text));
    ensure!(loads == [false; 5], "the page loads something: {loads:?}");
    Ok(())
}

/// A seeded property: whatever a program has scribbled on its files, a page is written.
fn from_damaged_files(bed: &Bed) -> Result<()> {
    fs::create_dir(bed.path("data"))?;
    make_page(bed)?.exited(1)?.has("holds no rank's data")?;
    for seed in 0..16 {
        let mut random = fastrand::Rng::with_seed(seed);
        for rank in 0..4 {
            let (mut header, mut counters) = (header(rank, 4), counters(rank, &mut random));
            let (mut targets, all) = ([Traffic::default(); 4], bytes_of_mut(&mut *counters));
            let busy =
                [0..offset_of!(Counters, sites) + 999, offset_of!(Counters, teams)..all.len()];
            for range in busy {
                for _ in 0..1 << random.u32(..10) {
                    let reach = range.len().min(1 << random.u32(5..13));
                    all[range.start + random.usize(..reach)] = random.u8(..);
                }
            }
            random.fill(bytemuck::cast_slice_mut(&mut targets));
            if rank > 0 && random.bool() {
                random.fill(&mut bytes_of_mut(&mut header)[offset_of!(Header, started)..]);
            }
            (header.ended, header.events) = (header.ended * random.u64(..2), random.u32(..3));
            save(bed, &header, &counters, &targets)?;
        }
        File::options().write(true).open(bed.path("data/3.0"))?.set_len(random.u64(..99_999))?;
        fs::write(bed.path("data/7.0"), "not a rank's")?;
        make_page(bed)?.succeeded()?.has("only 3 of 4 ranks left data")?.lacks("\x1b")?;
    }
    Ok(())
}
