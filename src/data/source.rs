//! Opens a trace file or standard input as blocks of whole lines in UTF-8.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::columnar::Parquet;
use super::split::whole_lines;

/// The path that stands for standard input.
pub const STDIN: &str = "-";

/// The longest line, in bytes. A row of 100,000 numbers fits, and a file with no line ends is refused early.
const LONGEST_LINE: usize = 1 << 22;

/// The bytes that the encoding is found from. Names and units, where it matters, come first.
const ENCODING_SAMPLE: usize = 1 << 12;

/// The most that a pipe holds, and so the most that arrives at once.
const PIPE_BYTES: usize = 1 << 16;

type Bytes = Box<dyn Read + Send>;

/// How files that are no tables of text begin, and what to do with them.
const FOREIGN: [(&[u8], &str); 10] = [
    (b"PK\x03\x04", WORKBOOK),
    (b"\xd0\xcf\x11\xe0", WORKBOOK),
    (b"MATLAB 5.0 MAT-file", MAT),
    (b"MATLAB 7.3 MAT-file", MAT),
    (b"\x89HDF", "this is an HDF5 file; save the table as CSV or Parquet"),
    (b"\x93NUMPY", "this is a NumPy array; save it as CSV, with `numpy.savetxt`"),
    (b"ARROW1\0", "this is an Arrow or Feather file; save the table as Parquet or CSV"),
    (b"\x28\xb5\x2f\xfd", PACKED),
    (b"\xfd7zXZ", PACKED),
    (b"BZh91AY&SY", PACKED),
];
const WORKBOOK: &str = "this is a workbook or an archive; save the table as CSV";
const PACKED: &str = "this file is packed, and not with gzip; unpack it";
const MAT: &str = "this is a MATLAB `.mat` file, which is not read; save the table as CSV, with `writetable` in MATLAB \
                   or by simulating with `outputFormat=\"csv\"` in OpenModelica";

/// A trace file, of either kind.
pub(super) enum Opened {
    Text(Source),
    Parquet(Parquet),
}

/// Text that is read block by block.
pub(super) struct Source {
    reader: Bytes,
    /// What was read after the last whole line.
    pending: Vec<u8>,
    /// Whether to hand on lines as they arrive, rather than wait for a full block.
    live: bool,
    ended: bool,
}

impl Source {
    pub fn open(path: &Path, encoding: Option<&str>, live: bool) -> io::Result<Opened> {
        let raw: Bytes = if path == Path::new(STDIN) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
        let (start, mut raw) = peek(raw, live)?;
        // Binary follows the mark of Parquet, unlike a first column of that name.
        let is_parquet = start.starts_with(b"PAR1") && start.contains(&0);
        if is_parquet && path.is_file() {
            return Parquet::open(File::open(path)?).map(Opened::Parquet);
        } else if is_parquet {
            // The index of a Parquet file is at its end, so a pipe must be read whole.
            let mut whole = Vec::new();
            raw.read_to_end(&mut whole)?;
            return Parquet::open(bytes::Bytes::from(whole)).map(Opened::Parquet);
        }
        let is_gzip = start.starts_with(&[0x1f, 0x8b]);
        let (start, unpacked) =
            if is_gzip { peek(Box::new(flate2::read::MultiGzDecoder::new(raw)), live)? } else { (start, raw) };
        // Version 4 of `.mat`, which simulators write, has no mark.
        let is_mat = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("mat")) && start.contains(&0);
        let marked = FOREIGN.iter().find(|(mark, _)| start.starts_with(mark)).map(|(_, advice)| *advice);
        if let Some(advice) = marked.or(is_mat.then_some(MAT)) {
            return Err(io::Error::other(advice));
        }
        let encoding = match encoding {
            Some(label) => Encoding::for_label(label.as_bytes())
                .ok_or_else(|| io::Error::other(format!("the spec's encoding `{label}` is unknown")))?,
            None => crate::text::encoding(&start[..start.len().min(ENCODING_SAMPLE)]),
        };
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(Some(encoding).filter(|encoding| *encoding != UTF_8));
        let reader = Box::new(decoder.bom_override(true).utf8_passthru(true).strip_bom(true).build(unpacked));
        Ok(Opened::Text(Self { reader, pending: Vec::new(), live, ended: false }))
    }

    /// Whole lines of about `size` bytes in all, or `None` at the end.
    pub fn block(&mut self, size: usize) -> io::Result<Option<Vec<u8>>> {
        let mut block = std::mem::take(&mut self.pending);
        while !self.ended {
            self.ended = read_more(&mut self.reader, &mut block, size, self.live)? == 0;
            let length = if self.ended { block.len() } else { whole_lines(&block) };
            if length > 0 {
                self.pending = block.split_off(length);
                break;
            }
            if block.len() > LONGEST_LINE {
                return Err(io::Error::other(format!("a line is longer than {} MB", LONGEST_LINE >> 20)));
            }
        }
        Ok(Some(block).filter(|block| !block.is_empty()))
    }
}

/// Appends `size` bytes, or fewer at the end. If `live`, it appends what has arrived.
fn read_more(reader: &mut Bytes, buffer: &mut Vec<u8>, size: usize, live: bool) -> io::Result<usize> {
    if !live {
        buffer.reserve(size);
        return reader.take(size as u64).read_to_end(buffer);
    }
    let mut arrived = [0; PIPE_BYTES];
    loop {
        match reader.read(&mut arrived) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            count => return count.inspect(|count| buffer.extend_from_slice(&arrived[..*count])),
        }
    }
}

/// The first bytes, and a reader that still gives them.
fn peek(mut reader: Bytes, live: bool) -> io::Result<(Vec<u8>, Bytes)> {
    let mut start = Vec::new();
    read_more(&mut reader, &mut start, ENCODING_SAMPLE, live)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(reader))))
}
