//! What the applications under `examples/` run on: an interpreter, and pinned packages under `target/examples`.

use std::fmt;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use tempfile::TempDir;

use crate::peer::{skip, version_of};
use crate::workspace_root;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Python,
    Node,
}

/// A copy of the pins, written when the packages that they name are all there.
const STAMP: &str = "installed";

impl Runtime {
    pub const ALL: [Self; 2] = [Self::Python, Self::Node];

    /// What the machine must have for [`Runtime::install`].
    pub fn prerequisites(self) -> &'static str {
        match self {
            Self::Python => "python3 (3.11 or later, with venv)",
            Self::Node => "node (20.19 or later) and npm",
        }
    }

    /// Installs the packages if they are missing or their pins have changed. Returns false without an interpreter.
    pub fn install(self) -> anyhow::Result<bool> {
        if version_of(self.interpreter().as_ref()).is_none() {
            return Ok(false);
        }
        fs::create_dir_all(self.prefix())?;
        let lock = File::create(self.prefix().with_extension("lock"))?;
        lock.lock()?;
        if !self.is_installed() {
            eprintln!("installing {self}");
            self.install_afresh().with_context(|| format!("cannot install {self}"))?;
        }
        Ok(true)
    }

    /// The runtime, for a test that needs it. If it is missing this prints that the test is skipped, or panics in CI.
    pub fn require(self) -> Option<Self> {
        if self.is_installed() {
            return Some(self);
        }
        skip(self, self.prerequisites());
        None
    }

    /// A program that one of the packages provides.
    pub fn tool(self, name: &str) -> PathBuf {
        self.prefix().join(if self == Self::Python { "bin" } else { "node_modules/.bin" }).join(name)
    }

    /// A temporary copy of the examples beneath the packages, which is the only place where Node looks for them.
    pub fn stage(self) -> anyhow::Result<TempDir> {
        self.stage_folders(&["examples"])
    }

    /// The same for the files of some folders of the workspace, side by side.
    pub fn stage_folders(self, folders: &[&str]) -> anyhow::Result<TempDir> {
        let stage = tempfile::Builder::new().prefix("stage-").tempdir_in(self.prefix())?;
        for folder in folders {
            for entry in fs::read_dir(workspace_root().join(folder))? {
                let entry = entry?;
                if entry.file_type()?.is_file() {
                    fs::copy(entry.path(), stage.path().join(entry.file_name()))?;
                }
            }
        }
        Ok(stage)
    }

    /// The interpreter, ready for the name of a staged script.
    pub fn command(self) -> Command {
        let mut command = Command::new(if self == Self::Python { self.tool("python") } else { "node".into() });
        // It would turn the examples' assertions off.
        command.env_remove("PYTHONOPTIMIZE");
        command
    }

    /// Runs a staged script in the background, with one more variable in its environment.
    pub fn start(self, stage: &TempDir, script: &str, (name, value): (&str, &str)) -> Application {
        Application(
            self.command().arg(script).current_dir(stage).env(name, value).spawn().expect("the runtime is installed"),
        )
    }

    fn install_afresh(self) -> anyhow::Result<()> {
        let prefix = self.prefix();
        fs::remove_dir_all(&prefix)?;
        fs::create_dir(&prefix)?;
        let run = |command: &mut Command| {
            let status = command.current_dir(&prefix).stdin(Stdio::null()).status()?;
            ensure!(status.success(), "{} ended with {status}", command.get_program().display());
            Ok(())
        };
        match self {
            Self::Python => {
                run(Command::new(self.interpreter()).args(["-m", "venv", "."]))?;
                let install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"];
                run(self.command().args(install).arg(self.pins()))?;
            }
            Self::Node => {
                for name in ["package.json", "package-lock.json", ".npmrc"] {
                    fs::copy(examples_folder().join(name), prefix.join(name))?;
                }
                run(Command::new("npm").args(["ci", "--include=dev", "--no-audit", "--no-fund"]))?;
            }
        }
        fs::copy(self.pins(), prefix.join(STAMP))?;
        Ok(())
    }

    fn is_installed(self) -> bool {
        let has_pins = fs::read(self.prefix().join(STAMP)).is_ok_and(|it| fs::read(self.pins()).ok() == Some(it));
        has_pins && version_of(self.command().get_program().as_ref()).is_some()
    }

    fn interpreter(self) -> &'static str {
        if self == Self::Python { "python3" } else { "node" }
    }

    fn pins(self) -> PathBuf {
        examples_folder().join(if self == Self::Python { "requirements.txt" } else { "package-lock.json" })
    }

    fn prefix(self) -> PathBuf {
        workspace_root().join("target/examples").join(self.interpreter())
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the examples' {self:?} environment")
    }
}

pub fn examples_folder() -> PathBuf {
    workspace_root().join("examples")
}

/// It does not outlive a test that fails.
pub struct Application(std::process::Child);

impl Application {
    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().expect("it is a child of this process").is_none()
    }

    #[track_caller]
    pub fn wait(&mut self) -> std::process::ExitStatus {
        crate::poll(|| self.0.try_wait().expect("it is a child of this process")).expect("the application ends")
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
