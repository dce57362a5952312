//! The rules that every automaton keeps.

use super::Parts;
use crate::{Error, Result};

pub(super) fn validate(parts: &Parts) -> Result<()> {
    if parts.start.location.0 >= parts.locations.len() {
        return Err(Error::Invalid { place: "start".into(), cause: "its location does not exist".into() });
    }
    Ok(())
}
