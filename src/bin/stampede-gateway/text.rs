//! Text as people save it, and as it may be shown.

use std::error::Error;
use std::io::{Read, Write};
use std::path::Path;

pub fn read_file(path: &Path, limit: u64) -> Result<String, String> {
    let name = path.display().to_string();
    read(std::fs::File::open(path).map_err(|error| format!("cannot read {name}: {error}"))?, &name, limit)
}

/// Reads UTF-8, or UTF-16 with a byte order mark, as Windows writes it.
pub fn read(source: impl Read, name: &str, limit: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = source.take(limit + 1).read_to_end(&mut bytes);
    if read.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > limit {
        return Err(format!("{name} is over {}", bytesize::ByteSize(limit)));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    if malformed {
        let line = line_at(&text, text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default());
        return Err(format!("{name}:{line}: this is not UTF-8; save the file as UTF-8"));
    }
    Ok(text.into_owned())
}

/// The number, from 1, of the line that holds a byte.
fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
}

/// An error and its sources. hyper's own messages are too general to act on.
pub fn causes(error: &(dyn Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// One line with no password in it, even from a URL that was typed in the wrong place.
pub fn printable(message: &str) -> String {
    let line = message.replace(char::is_control, " ");
    let parts = line.split_once("://").and_then(|(before, rest)| Some((before, rest.rsplit_once('@')?.1)));
    parts.map_or_else(|| line.clone(), |(before, after)| format!("{before}://***@{after}"))
}

/// Writes a line to standard output. Unlike `println!`, it survives a closed pipe.
pub fn say(line: &str) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// The same, to standard error.
pub fn note(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

/// Gives each failure a line, and sums up if there was more than one thing to do.
pub fn conclude(mut failures: Vec<String>, total: usize, noun: &str) -> Result<(), String> {
    if total == 1 || failures.is_empty() {
        return failures.pop().map_or(Ok(()), Err);
    }
    for failure in &failures {
        note(&format!("error: {}", printable(failure)));
    }
    Err(format!("{} of {total} {noun} failed", failures.len()))
}
