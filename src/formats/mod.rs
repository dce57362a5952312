//! Other tools' formats: the front ends that read them and the back ends that write them.

pub mod export;
pub mod import;

mod interchange;
mod names;
