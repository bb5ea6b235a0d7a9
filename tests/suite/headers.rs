//! The headers of all C interfaces, held against what `libweft.so` exports.

use std::collections::BTreeSet;
use std::fs;

use weft_tests::{Bed, Result, Suite, built, ensure};

pub fn cases(suite: &mut Suite) {
    suite.test("agree_with_the_library", agree_with_the_library);
    suite.test("of_openshmem_suit_every_dialect", suit_every_dialect);
}

/// The functions that `header` and its parts declare and do not define.
fn declared_by(bed: &Bed, header: &str) -> Result<Vec<String>> {
    let (source, listing) = (bed.path("includes.c"), bed.path("listing"));
    fs::write(&source, format!("#include <{header}>\n"))?;
    let mut compile = bed.weft();
    compile.args(["cc", "-fsyntax-only", "-DGASNET_PAR", "-aux-info"]).args([&listing, &source]);
    bed.run(&mut compile)?.succeeded()?;
    // A line reads: /* FILE:LINE:NC */ extern int name (int);
    let ours = format!("/* {}", built("include").display());
    let name = |line: &str| {
        let (head, _) = line.split_once("C */ extern ")?.1.split_once(" (")?;
        head.rsplit([' ', '*']).next().map(String::from)
    };
    Ok(fs::read_to_string(listing)?
        .lines()
        .filter(|it| it.starts_with(&ours))
        .filter_map(name)
        .collect())
}

fn agree_with_the_library(bed: &Bed) -> Result<()> {
    let mut declared = BTreeSet::new();
    for entry in fs::read_dir(built("include"))? {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".h") {
            declared.extend(declared_by(bed, &name)?);
        }
    }
    let symbols =
        bed.run(bed.command("nm").args(["-D", "--defined-only"]).arg(built("libweft.so")))?;
    let function = |line: &str| line.split_once(" T ").map(|(_, name)| name.to_owned());
    let exported: BTreeSet<_> = symbols.succeeded()?.stdout.lines().filter_map(function).collect();
    let missing: Vec<_> = declared.difference(&exported).collect();
    let undeclared: Vec<_> = exported.difference(&declared).collect();
    ensure!(declared.contains("pshmem_ctx_longdouble_p"), "the listing was misread");
    ensure!(missing.is_empty(), "declared but not exported: {missing:?}");
    ensure!(undeclared.is_empty(), "exported but not declared: {undeclared:?}");
    Ok(())
}

fn suit_every_dialect(bed: &Bed) -> Result<()> {
    let headers = "#include <mpp/shmem.h>\n#include <pshmem.h>\n#include <shmemx.h>\n";
    let older = "#if defined(__cplusplus) || __STDC_VERSION__ >= 201112L\n\
                 void wait_for(volatile int *flag) { shmem_wait_until(flag, SHMEM_CMP_EQ, 1); }\n\
                 #endif\nint my_pe, num_pes, I;\n";
    let headers = format!("{headers}{older}");
    fs::write(bed.path("a.c"), &headers)?;
    fs::write(bed.path("a.cpp"), format!("{headers}#include <rocshmem/rocshmem.hpp>\n"))?;
    let dialects =
        [("cc", "a.c", &["c89", "c99", "c11"][..]), ("c++", "a.cpp", &["c++98", "c++20"])];
    for (compiler, source, standards) in dialects {
        for standard in standards {
            let mut compile = bed.weft();
            compile.args([compiler, &format!("-std={standard}")]).arg(bed.path(source));
            compile.args([
                "-fsyntax-only",
                "-pedantic",
                "-Wall",
                "-Wextra",
                "-Wno-long-long",
                "-Werror",
            ]);
            bed.run(&mut compile)?.succeeded()?;
        }
    }
    Ok(())
}
