//! `sentinel normalize`

use std::io::{BufWriter, Write};

use anyhow::Result;

use super::Options;
use super::inputs::Inputs;
use crate::ingest::input::Merge;
use crate::signal::{Batch, Signal};

pub fn run(options: &Options, inputs: &Inputs) -> Result<()> {
    let settings = options.settings()?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let mut print = |batch: &Batch| {
        Signal::all_in(batch).iter().try_for_each(|signal| Ok(writeln!(out, "{}", serde_json::to_string(signal)?)?))
    };
    // One input keeps its own order, and is printed as it is read.
    let unread = if inputs.inputs.len() <= 1 {
        inputs.read(&settings, false, &mut print)?
    } else {
        let mut merge = Merge::new(|_, record| record.time);
        let unread = inputs.read(&settings, true, &mut |batch| merge.add(batch))?;
        merge.finish(&mut print)?;
        unread
    };
    out.flush()?;
    unread.into_result()
}
