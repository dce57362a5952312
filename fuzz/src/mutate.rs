//! Mutations that keep a model's syntax, so that inputs get past the parser.

use std::ops::Range;

use fastrand::Rng;

/// The edges of `f64`, of `f32` and of the limits.
const NUMBERS: [&str; 12] = ["0", "1", "2", "0.5", "7", "17", "101", "1e9", "1e39", "1e308", "1e-308", "5e-324"];
const OPERATORS: [&str; 5] = ["+", "-", "*", "/", "^"];
const FUNCTIONS: [&str; 8] = ["sin", "cos", "exp", "log", "sqrt", "abs", "tanh", "sign"];

/// Changes a word or a line of the first `size` bytes, or else leaves them to libFuzzer. Returns the new size.
pub fn mutate(data: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let text = str::from_utf8(&data[..size]).ok().filter(|_| random.bool());
    match text.and_then(|text| changed(text, &mut random)).filter(|text| text.len() <= max_size) {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, max_size),
    }
}

fn changed(text: &str, random: &mut Rng) -> Option<String> {
    let words = pieces(text, |c| c.is_alphanumeric() || "_.'".contains(c));
    let (word, other) = (random.choice(&words)?.clone(), &text[random.choice(&words)?.clone()]);
    let lines = pieces(text, |c| c != '\n');
    let (line, other_line) = (random.choice(&lines)?.clone(), &text[random.choice(&lines)?.clone()]);
    let (own, number) = (&text[word.clone()], random.choice(NUMBERS)?);
    let (place, new) = match random.u8(..7) {
        0 => (line, String::new()),
        1 => (line.start..line.start, format!("{other_line}\n")),
        2 => (word, format!("{}({own})", random.choice(FUNCTIONS)?)),
        3 => (word, format!("({own} {} {})", random.choice(OPERATORS)?, random.choice([own, other, number])?)),
        _ if own.parse::<f64>().is_ok() => (word, format!("{}{number}", random.choice(["", "", "-"])?)),
        _ => (word, other.to_owned()),
    };
    Some([&text[..place.start], &new, &text[place.end..]].concat())
}

/// Where the runs of such characters are.
fn pieces(text: &str, belongs: impl Fn(char) -> bool) -> Vec<Range<usize>> {
    let start = |piece: &str| piece.as_ptr().addr() - text.as_ptr().addr();
    let runs = text.split(|c| !belongs(c)).filter(|piece| !piece.is_empty());
    runs.map(|piece| start(piece)..start(piece) + piece.len()).collect()
}
