//! What the program has mapped in a range that is to be registered in place.
//!
//! Registration maps a memfd over the range. That is right only for private memory which is all
//! readable and writable, and it resets the mappings' attributes. So other memory is refused, and
//! the attributes are noted and set again.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

use nix::errno::Errno;
use nix::libc;
use weft_proto::descriptors::StdioGuard;

use super::span::Span;
use crate::{Error, Result};

/// The process's own `smaps` is empty once its first thread has exited.
const SMAPS: &str = "/proc/thread-self/smaps";

/// One of the kernel's virtual memory areas, cut to the range.
#[derive(Clone, Debug)]
pub struct Vma {
    span: Span,
    /// As in `rw-p`.
    access: String,
    /// The file, or a word such as `[stack]`.
    name: String,
    page_size: usize,
    /// The two-letter words of `VmFlags`.
    flags: String,
}

/// The areas that make up `span`, if it can be registered in place.
pub fn inspect(span: Span) -> Result<Vec<Vma>> {
    let file = {
        let _stdio = StdioGuard::hold();
        File::open(SMAPS)
    };
    let areas = file.and_then(|file| parse(BufReader::new(file), span.addresses()));
    let areas = areas.map_err(Error::system("read /proc/thread-self/smaps"))?;
    let refuse = |address: usize, cause: &str| {
        Err(Error::Invalid(format!("the memory at {address:#x} cannot be a segment: {cause}")))
    };
    let mut next = span.start;
    for area in &areas {
        if area.span.start > next {
            break;
        }
        if let Some(cause) = area.objection() {
            return refuse(next, &cause);
        }
        next = area.span.addresses().end;
    }
    if next < span.addresses().end { refuse(next, "it is not mapped") } else { Ok(areas) }
}

fn parse(smaps: impl BufRead, within: Range<usize>) -> io::Result<Vec<Vma>> {
    let mut areas = Vec::<Vma>::new();
    for line in smaps.split(b'\n') {
        let line = String::from_utf8_lossy(&line?).into_owned();
        let (first, rest) = line.split_once(' ').unwrap_or_default();
        let hex = |digits| usize::from_str_radix(digits, 16).ok();
        match (first.split_once('-').and_then(|(a, b)| hex(a).zip(hex(b))), areas.last_mut()) {
            (Some((start, _)), _) if start >= within.end => break,
            (Some((start, end)), _) if end > within.start => {
                let start = start.max(within.start);
                // The access, offset, device, inode and name.
                let mut words = rest.splitn(5, ' ');
                areas.push(Vma {
                    span: Span { start, len: end.min(within.end) - start },
                    access: words.next().unwrap_or_default().into(),
                    name: words.nth(3).unwrap_or_default().trim().into(),
                    page_size: 1,
                    flags: String::new(),
                });
            }
            (None, Some(area)) if first == "VmFlags:" => area.flags = rest.into(),
            (None, Some(area)) if first == "KernelPageSize:" => {
                area.page_size =
                    rest.trim_end_matches("kB").trim().parse().map_or(1, |n: usize| n << 10);
            }
            _ => {}
        }
    }
    Ok(areas)
}

impl Vma {
    fn has(&self, flags: &[&str]) -> bool {
        self.flags.split_whitespace().any(|flag| flags.contains(&flag))
    }

    pub fn within(&self, addresses: &Range<usize>) -> Option<Self> {
        Some(Self { span: self.span.within(addresses)?, ..self.clone() })
    }

    /// Whether it holds `address`, and has no file behind it.
    pub fn is_anonymous_at(&self, address: usize) -> bool {
        self.span.addresses().contains(&address) && matches!(&*self.name, "" | "[heap]")
    }

    /// The reason, if any, why this area must not be replaced by a memfd.
    fn objection(&self) -> Option<String> {
        let Self { span, access, name, page_size, .. } = self;
        Some(if name.starts_with("/memfd:weft-") {
            access.ends_with('s').then_some(
                "Weft shares it already: it is another rank's segment, or holds the globals of an \
                 OpenSHMEM program before shmem_init",
            )?
            .into()
        } else if self.has(&["io", "pf", "mm"]) {
            format!("it belongs to a device or to the kernel ({})", name.escape_debug())
        } else if access.ends_with('s') {
            format!(
                "it is a shared mapping ({}), and would be cut off from what backs it; map it with \
                 MAP_PRIVATE, or let Weft allocate the segment",
                name.escape_debug()
            )
        } else if !(span.start | span.len).is_multiple_of(*page_size) {
            format!("it covers only part of a huge page of {page_size} bytes")
        } else if !access.starts_with("rw") {
            "it is not both readable and writable".into()
        } else if self.has(&["wf"]) {
            "it has MADV_WIPEONFORK, which shared memory cannot keep".into()
        } else if self.has(&["um", "uw", "ui"]) {
            "a userfaultfd watches it, and would lose it".into()
        } else if (name.starts_with('/') || self.has(&["gu"])) && self.would_fault() {
            "reading it would fault, as beyond the end of its file".into()
        } else {
            return None;
        })
    }

    /// Kernels before 5.14 cannot tell.
    fn would_fault(&self) -> bool {
        let (start, len) = (self.span.as_ptr().cast(), self.span.len);
        // SAFETY: the advice changes no contents, and reports what a read would raise.
        Errno::result(unsafe { libc::madvise(start, len, libc::MADV_POPULATE_READ) })
            == Err(Errno::EFAULT)
    }

    /// Gives the mapping that has replaced it the same attributes. The process was allowed them
    /// before, and there is no way back now, so failures are ignored.
    pub fn restore_attributes(&self, in_child: bool) {
        let (start, len) = (self.span.as_ptr().cast(), self.span.len);
        // SAFETY: these calls change no contents, and take no access away.
        unsafe {
            if self.access.contains('x') {
                libc::mprotect(start, len, libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC);
            }
            if self.has(&["dd"]) {
                libc::madvise(start, len, libc::MADV_DONTDUMP);
            }
            // A child of `fork` inherits no locks.
            if self.has(&["lo"]) && !in_child {
                libc::mlock2(start, len, if self.has(&["lf"]) { libc::MLOCK_ONFAULT } else { 0 });
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn objection(area: &str, page: &str, flags: &str, within: Range<usize>) -> Option<String> {
        let text = format!(
            "1000-2000 r--s 00000000 00:00 0 \nKernelPageSize:  4 kB\nVmFlags: rd io \n\
             200000-600000 {area}\nKernelPageSize:     {page} kB\nVmFlags: {flags} \n\
             600000-700000 ---p 00000000 00:00 0 \nVmFlags: wf \n"
        );
        let [area] = &parse(text.as_bytes(), within).unwrap()[..] else { panic!("not one area") };
        area.objection()
    }

    #[test]
    fn an_area_is_judged_by_its_own_lines() {
        let (anonymous, all) = ("rw-p 00000000 00:00 0 ", 0x200000..0x600000);
        let refuses = |area, page, flags, within, cause| {
            assert!(objection(area, page, flags, within).unwrap().contains(cause), "{cause}")
        };
        assert_eq!(objection(anonymous, "4", "rd wr", 0x201000..0x202000), None);
        assert_eq!(objection(anonymous, "2048", "rd wr ht", all.clone()), None);
        refuses(anonymous, "2048", "rd wr ht", 0x200000..0x201000, "huge page of 2097152");
        refuses(anonymous, "4", "rd wr um", all.clone(), "userfaultfd");
        let device = "rw-p 00000000 00:05 9      /dev/a card";
        refuses(device, "4", "rd wr pf io", all, "device or to the kernel (/dev/a card)");
    }
}
