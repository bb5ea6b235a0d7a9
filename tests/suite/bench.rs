//! `weft bench`.

use serde_json::Value;
use weft_tests::{Bed, Context, Result, Route, Suite, built, ensure};

pub fn cases(suite: &mut Suite) {
    suite.test("reports_every_case", reports_every_case).routes(Route::ALL);
    suite.test("runs_the_named_cases_alone", |bed| {
        let mut alone = bed.weft();
        alone.env_remove("WEFT_SOCKET").args(["bench", "--time", "1ms", "GET8", "am_echo"]);
        bed.run(&mut alone)?.succeeded()?.has("get8")?.has("am_echo")?.lacks("put8")?;
        bed.run(bed.weft().args(["bench", "put9"]))?.exited(2)?.has("put8").map(drop)
    });
}

fn reports_every_case(bed: &Bed) -> Result<()> {
    let mut job = bed.weft_run(3, 2);
    let job =
        bed.run(job.arg(built("weft")).args(["bench", "--json", "--time", "1ms"]))?.succeeded()?;
    let report: Value = serde_json::from_str(&job.stdout)?;
    let fabric = (bed.route != Route::Node).then(|| bed.route.fabric());
    ensure!(report["ranks"] == 3 && report["fabric"].as_str() == fabric, "{job}");
    let results = report["results"].as_array().context("no results")?;
    ensure!(results.len() == 13, "{job}");
    ensure!(results.iter().all(|result| result["value"].as_f64() > Some(0.0)), "{job}");
    Ok(())
}
