//! XML as a tree whose elements and texts know their place in the file.

use std::ops::Range;

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use crate::fault::{Fault, Parsed};
use crate::formats::interchange::syntax::{Kind, Node, formula};
use crate::limits;

#[derive(Debug, Default)]
pub(super) struct Element {
    pub(super) tag: String,
    /// The opening tag.
    pub(super) span: Range<usize>,
    attributes: Vec<(String, String)>,
    children: Vec<Element>,
    pub(super) text: String,
    /// Where each run of `text` begins, in `text` and in the file.
    runs: Vec<(usize, usize)>,
}

impl Element {
    /// The root element.
    pub(super) fn parse(source: &str) -> Parsed<Self> {
        let mut reader = Reader::from_str(source);
        reader.config_mut().expand_empty_elements = true;
        let mut open = vec![Self::default()];
        let place = |position: u64| source.floor_char_boundary(position as usize);
        loop {
            let start = place(reader.buffer_position());
            let event = reader.read_event();
            let event = event.map_err(|fault| malformed(place(reader.error_position()), fault))?;
            let span = start..place(reader.buffer_position());
            let depth = open.len();
            match event {
                Event::Start(_) if depth > limits::NESTING => {
                    return Err(Fault::new(span, format!("elements are nested more than {} deep", limits::NESTING)));
                }
                Event::Start(tag) => open.push(Self::opened(&tag, span)?),
                Event::End(_) if depth > 1 => {
                    let closed = open.remove(depth - 1);
                    open[depth - 2].children.push(closed);
                }
                Event::Text(_) => open[depth - 1].append(&source[span], start),
                Event::GeneralRef(_) => {
                    let text = quick_xml::escape::unescape(&source[span]).map_err(|fault| malformed(start, fault))?;
                    open[depth - 1].append(&text, start);
                }
                Event::CData(data) => open[depth - 1].append(&data, start + "<![CDATA[".len()),
                Event::Eof if depth > 1 => return Err(open[depth - 1].fault("this element is never closed")),
                Event::Eof => {
                    return open[0].children.pop().ok_or_else(|| Fault::new(0..0, "this is no XML: it has no element"));
                }
                _ => {}
            }
        }
    }

    fn opened(tag: &BytesStart, span: Range<usize>) -> Parsed<Self> {
        let mut attributes = Vec::new();
        for attribute in tag.attributes() {
            let attribute = attribute.map_err(|fault| malformed(span.start, fault))?;
            let value = quick_xml::escape::unescape(&attribute.value).map_err(|fault| malformed(span.start, fault))?;
            attributes.push((attribute.key.as_ref().to_owned(), value.into_owned()));
        }
        Ok(Self { tag: tag.local_name().as_ref().to_owned(), span, attributes, ..Self::default() })
    }

    fn append(&mut self, text: &str, start: usize) {
        self.runs.push((self.text.len(), start));
        self.text.push_str(text);
    }

    pub(super) fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault::new(self.span.clone(), cause)
    }

    pub(super) fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.trim())
    }

    pub(super) fn required(&self, name: &str) -> Parsed<&str> {
        self.attribute(name).ok_or_else(|| self.fault(format!("this `{}` has no `{name}`", self.tag)))
    }

    pub(super) fn children<'a>(&'a self, tag: &'a str) -> impl Iterator<Item = &'a Element> {
        self.children.iter().filter(move |child| child.tag == tag)
    }

    /// The note, if it is one that `export` wrote.
    pub(super) fn note<T: serde::de::DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.children("note").next()?.text).ok()
    }

    /// The text as a formula.
    pub(super) fn formula(&self) -> Parsed<Node> {
        formula(&self.text, &|at| {
            let run = self.runs.partition_point(|(begins, _)| *begins <= at).checked_sub(1);
            run.map_or(self.span.end, |run| self.runs[run].1 + at - self.runs[run].0)
        })
    }

    /// The conjuncts of the formulas in the children with this tag.
    pub(super) fn conjuncts(&self, tag: &str) -> Parsed<Vec<Node>> {
        let formulas = self.children(tag).map(Self::formula).collect::<Parsed<Vec<_>>>()?;
        Ok(formulas.iter().flat_map(Node::conjuncts).filter(|each| each.kind != Kind::Truth(true)).cloned().collect())
    }
}

fn malformed(at: usize, fault: impl std::error::Error) -> Fault {
    let cause = fault.source().map_or(fault.to_string(), ToString::to_string);
    Fault::new(at..at, format!("this is no well-formed XML: {cause}"))
}
