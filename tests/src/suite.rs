//! How an area declares its cases.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;

use crate::{Bed, Program, Route};

type Function = Box<dyn Fn() -> Result<()> + Send + Sync>;
type Script = Box<dyn Fn(&Bed) -> Result<()> + Send + Sync>;

/// The cases of all areas.
#[derive(Default)]
pub struct Suite {
    pub(crate) area: &'static str,
    pub(crate) cases: Vec<Case>,
    pub(crate) functions: HashMap<String, Function>,
    sources: HashMap<Vec<String>, Program>,
}

/// A test, named `AREA::NAME::ROUTE` on each of its routes.
pub struct Case {
    pub(crate) name: String,
    pub(crate) routes: Vec<Route>,
    pub(crate) timeout: Duration,
    programs: Vec<Program>,
    pub(crate) environment: Vec<(String, String)>,
    script: Option<Script>,
    ranks: u32,
    nodes: u32,
    engines: Option<u32>,
    arguments: Vec<String>,
    /// None stands for any failure.
    status: Option<i32>,
    texts: Vec<String>,
}

impl Suite {
    /// A job that runs the C or C++ program at `tests/c/SOURCE`.
    pub fn c(&mut self, name: &str, source: &str) -> &mut Case {
        let program = self.c_program(source, &[]);
        self.job(name, &program)
    }

    /// A job in which each rank is a process that calls `rank`.
    pub fn rust(
        &mut self,
        name: &str,
        rank: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> &mut Case {
        let program = self.rust_program(name, rank);
        self.job(name, &program)
    }

    /// A job that runs `program`. Unless told otherwise, it has two ranks, on two nodes where the
    /// route has several, and must succeed.
    pub fn job(&mut self, name: &str, program: &Program) -> &mut Case {
        self.add(name, None).uses(program)
    }

    /// A case that starts processes itself. Unless told otherwise, it runs on [`Route::Node`] alone.
    pub fn test(
        &mut self,
        name: &str,
        script: impl Fn(&Bed) -> Result<()> + Send + Sync + 'static,
    ) -> &mut Case {
        self.add(name, Some(Box::new(script))).routes(&[Route::Node])
    }

    /// The program at `tests/c/SOURCE`, built by `weft cc` or `weft c++` with
    /// `-O1 -Wall -Werror -pthread -Itests/c`, and then `flags`.
    pub fn c_program(&mut self, source: &str, flags: &[&str]) -> Program {
        let key = flags.iter().chain([&source]).map(|word| word.to_string()).collect();
        self.sources.entry(key).or_insert_with(|| Program::source(source, flags)).clone()
    }

    /// A program that calls `main`. Its own arguments start at the fourth.
    pub fn rust_program(
        &mut self,
        name: &str,
        main: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Program {
        let name = format!("{}::{name}", self.area);
        assert!(self.functions.insert(name.clone(), Box::new(main)).is_none(), "two of {name}");
        Program::function(name)
    }

    fn add(&mut self, name: &str, script: Option<Script>) -> &mut Case {
        let name = format!("{}::{name}", self.area);
        self.cases.push(Case {
            name,
            routes: Route::ALL.into(),
            timeout: Duration::from_secs(120),
            programs: Vec::new(),
            environment: Vec::new(),
            script,
            ranks: 2,
            nodes: 2,
            engines: None,
            arguments: Vec::new(),
            status: Some(0),
            texts: Vec::new(),
        });
        self.cases.last_mut().expect("one was just added")
    }
}

impl Case {
    /// Runs on these routes only.
    pub fn routes(&mut self, routes: &[Route]) -> &mut Self {
        self.routes = routes.into();
        self
    }

    /// Fails after this many seconds, instead of 120.
    pub fn timeout(&mut self, seconds: u64) -> &mut Self {
        self.timeout = Duration::from_secs(seconds);
        self
    }

    /// Sets a variable for every process of the case.
    pub fn env(&mut self, name: &str, value: &str) -> &mut Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Builds `program` beforehand, which a case in the guest cannot do itself.
    pub fn uses(&mut self, program: &Program) -> &mut Self {
        self.programs.push(program.clone());
        self
    }

    /// The job's number of ranks.
    pub fn ranks(&mut self, ranks: u32) -> &mut Self {
        self.ranks = ranks;
        self
    }

    /// The job's number of nodes, on the routes that have several.
    pub fn nodes(&mut self, nodes: u32) -> &mut Self {
        self.nodes = nodes;
        self
    }

    /// The engines of each node. On verbs they share two rails.
    pub fn engines(&mut self, engines: u32) -> &mut Self {
        self.engines = Some(engines);
        self
    }

    /// The program's arguments.
    pub fn args(&mut self, arguments: &[&str]) -> &mut Self {
        self.arguments.extend(arguments.iter().map(|argument| argument.to_string()));
        self
    }

    /// The job must exit with this status.
    pub fn status(&mut self, status: i32) -> &mut Self {
        self.status = Some(status);
        self
    }

    /// The job must print this, on either stream.
    pub fn prints(&mut self, text: &str) -> &mut Self {
        self.texts.push(text.into());
        self
    }

    /// The job must fail, and print this.
    pub fn fails_with(&mut self, message: &str) -> &mut Self {
        self.status = None;
        self.prints(message)
    }

    pub(crate) fn build(&self) -> Result<()> {
        self.programs.iter().try_for_each(|program| program.words().map(drop))
    }

    pub(crate) fn run(&self, bed: &Bed) -> Result<()> {
        if let Some(script) = &self.script {
            return script(bed);
        }
        let mut job = bed.weft_run(self.ranks, self.nodes);
        let rail = self.engines.map(|_| bed.second_rail()).transpose()?.flatten();
        job.args(self.engines.map(|engines| format!("--engines={engines}")));
        job.args(rail.as_ref().map(|_| "--rails=2"));
        let job = bed.run(job.args(self.programs[0].words()?).args(&self.arguments))?;
        let job = match self.status {
            Some(status) => job.exited(status)?,
            None => job.failed()?,
        };
        self.texts.iter().try_fold(job, |job, text| job.has(text)).map(drop)
    }
}
