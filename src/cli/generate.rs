//! `sentinel generate`

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{output, reference};
use crate::api::openapi;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    what: What,
}

#[derive(clap::Subcommand)]
enum What {
    /// Write a man page for each command
    Man {
        /// The folder for the pages. It is made if it is missing
        dir: PathBuf,
    },
    /// Write the reference of commands, settings, Events, routes and metrics, in Markdown
    Reference {
        /// The folder for the pages. It is made if it is missing
        dir: PathBuf,
    },
    /// Print a shell's completions
    Completions {
        /// The shell that will read them
        shell: Shell,
    },
    /// Print the admin API's OpenAPI 3.1 description
    Openapi,
    /// Print the JSON Schema of an Event
    EventSchema,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Bash,
    Zsh,
    Fish,
}

/// `command` is the whole command line.
pub fn run(arguments: Arguments, command: clap::Command) -> Result<()> {
    match arguments.what {
        What::Man { dir } => std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(command, &dir))
            .with_context(|| format!("cannot write man pages in {}", dir.display())),
        What::Reference { dir } => {
            write_reference(command, &dir).with_context(|| format!("cannot write the reference in {}", dir.display()))
        }
        What::Completions { shell } => completions(shell, command),
        What::Openapi => output::line(format!("{:#}", openapi::description())),
        What::EventSchema => output::line(format!("{:#}", openapi::event_schema())),
    }
}

fn write_reference(command: clap::Command, dir: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(dir)?;
    for (name, text) in reference::pages(command) {
        std::fs::write(dir.join(name), text)?;
    }
    Ok(())
}

fn completions(shell: Shell, mut command: clap::Command) -> Result<()> {
    let shell = match shell {
        Shell::Bash => clap_complete::Shell::Bash,
        Shell::Zsh => clap_complete::Shell::Zsh,
        Shell::Fish => clap_complete::Shell::Fish,
    };
    // Into memory first, since the generator panics on a closed pipe.
    let (name, mut script) = (command.get_name().to_string(), Vec::<u8>::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}
