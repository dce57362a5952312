//! Writes a command's results: all of them or none, and never over an input.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use modeforge::trace::STDIN;
use tempfile::NamedTempFile;

/// Large enough that a run of millions of rows takes few system calls.
const BUFFER_BYTES: usize = 1 << 16;

/// Where one result goes.
pub enum Destination {
    Stdout,
    /// A device or a pipe, which can only be written in place.
    Stream(PathBuf),
    /// A file, which is replaced in one step. `real` has links resolved, so that they stay links.
    File {
        given: PathBuf,
        real: PathBuf,
    },
}

/// The files that a command reads and writes. Claim each result before the work, so that a bad path fails early.
pub struct Files {
    inputs: Vec<PathBuf>,
    outputs: Vec<PathBuf>,
    /// Whether a result goes to standard output.
    pub uses_stdout: bool,
}

impl Files {
    pub fn reading<'a>(inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<Self> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        ensure!(inputs.iter().filter(|path| **path == STDIN).count() <= 1, "standard input can be read only once");
        let real = |path: &PathBuf| fs::canonicalize(if path == STDIN { Path::new("/dev/stdin") } else { path }).ok();
        Ok(Self { inputs: inputs.into_iter().filter_map(real).collect(), outputs: Vec::new(), uses_stdout: false })
    }

    /// The destination for an output option. With none it is standard output.
    pub fn claim(&mut self, path: Option<&Path>) -> Result<Destination> {
        let is_stdout = |path: &&Path| ["-", "/dev/stdout", "/dev/fd/1"].iter().any(|name| *path == Path::new(name));
        let Some(path) = path.filter(|path| !is_stdout(path)) else {
            ensure!(!std::mem::replace(&mut self.uses_stdout, true), "two results go to standard output; add -o FILE");
            return Ok(Destination::Stdout);
        };
        let shown = path.display();
        match fs::metadata(path) {
            Ok(found) if found.is_dir() => bail!("{shown}: the output is a folder"),
            Ok(found) if !found.is_file() || path.starts_with("/dev/fd") || path == "/dev/stderr" => {
                return Ok(Destination::Stream(path.to_owned()));
            }
            Ok(found) if found.permissions().readonly() => bail!("{shown}: the output is write-protected"),
            _ => {}
        }
        let real = resolved(path).with_context(|| format!("{shown}: cannot write there"))?;
        ensure!(!self.inputs.contains(&real), "{shown}: the output is also an input; choose another name");
        ensure!(!self.outputs.contains(&real), "{shown}: two outputs have this name");
        self.outputs.push(real.clone());
        Ok(Destination::File { given: path.to_owned(), real })
    }
}

/// The path with links resolved. Its folder must exist, and the file need not.
fn resolved(path: &Path) -> io::Result<PathBuf> {
    match fs::canonicalize(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            let folder = fs::canonicalize(folder)?;
            match fs::read_link(path) {
                Ok(target) => resolved(&folder.join(target)),
                Err(_) => Ok(folder.join(path.file_name().ok_or(error)?)),
            }
        }
        found => found,
    }
}

/// Writes one result.
pub type Contents<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Writes each result. Files are filled under other names first, so that an error or a kill leaves the old ones whole.
pub fn write_all(results: &[(&Destination, Contents)]) -> Result<()> {
    let mut staged = Vec::new();
    for (destination, contents) in results {
        if let Destination::File { given, real } = destination {
            staged.push((stage(real, contents).with_context(|| given.display().to_string())?, given, real));
        }
    }
    for (destination, contents) in results {
        match destination {
            Destination::Stdout => stream(io::stdout().lock(), contents).context("standard output")?,
            Destination::Stream(path) => {
                let written = File::options().append(true).open(path).and_then(|file| stream(file, contents));
                written.with_context(|| path.display().to_string())?;
            }
            Destination::File { .. } => {}
        }
    }
    for (file, given, real) in staged {
        file.persist(real).map_err(|fault| fault.error).with_context(|| given.display().to_string())?;
    }
    Ok(())
}

/// Writes one result that is text.
pub fn write_text(destination: &Destination, text: &str) -> Result<()> {
    write_all(&[(destination, &|out| out.write_all(text.as_bytes()))])
}

fn stage(real: &Path, contents: Contents) -> io::Result<NamedTempFile> {
    // A file made this way has the permissions of any new file, not those of a private one.
    let file =
        tempfile::Builder::new().prefix(".modeforge").make_in(real.with_file_name(""), |at| File::create_new(at))?;
    if let Ok(old) = fs::metadata(real) {
        file.as_file().set_permissions(old.permissions())?;
    }
    buffered(file.as_file(), contents)?;
    Ok(file)
}

/// A reader that has closed its end of the pipe has seen enough, which is no error.
fn stream(out: impl Write, contents: Contents) -> io::Result<()> {
    buffered(out, contents).or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

fn buffered(out: impl Write, contents: Contents) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    contents(&mut out)?;
    out.flush()
}
