//! Front ends for other tools' models. `docs/modelica.md` and `docs/spaceex.md` say what each reads.

mod draft;
mod modelica;
mod period;
mod spaceex;
mod values;

use std::path::Path;

pub use values::{file_with_values, with_values};

use crate::{Automaton, Error, Result, limits, text};

/// Reads a Modelica model (`.mo`), or a SpaceEx model (`.xml`) with the `.cfg` beside it if there is one.
pub fn import(path: &Path) -> Result<Automaton> {
    import_with_columns(path, &|_| false)
}

/// Like [`import`], but a Modelica model is read as by [`from_modelica_with_columns`].
pub fn import_with_columns(path: &Path, has_column: &dyn Fn(&str) -> bool) -> Result<Automaton> {
    let name = |path: &Path| path.display().to_string();
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "mo" => {
            from_modelica_with_columns(&text::read(path, limits::MODELICA)?, &name(path), has_column)
        }
        Some(extension) if extension == "xml" => {
            let (model, beside) = (text::read(path, limits::SPACEEX)?, path.with_extension("cfg"));
            let config = if beside.exists() { text::read(&beside, limits::SPACEEX_CONFIG)? } else { String::new() };
            from_spaceex(&model, &name(path), &config, &name(&beside))
        }
        _ => {
            let cause = "its name must end in .mo, for Modelica, or in .xml, for SpaceEx".into();
            Err(Error::Invalid { place: name(path), cause })
        }
    }
}

/// What [`import`] leaves out of a file, in words for the user.
pub fn omissions(path: &Path) -> Result<Vec<String>> {
    let config = path.with_extension("cfg");
    if !(path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("xml")) && config.exists()) {
        return Ok(Vec::new());
    }
    spaceex::omissions(&text::read(&config, limits::SPACEEX_CONFIG)?, &config.display().to_string())
}

/// Reads the text of a Modelica model. `file_name` is for error messages.
pub fn from_modelica(text: &str, file_name: &str) -> Result<Automaton> {
    from_modelica_with_columns(text, file_name, &|_| false)
}

/// Like [`from_modelica`], but each algebraic `Real` whose name passes `has_column` is an output too.
pub fn from_modelica_with_columns(text: &str, file_name: &str, has_column: &dyn Fn(&str) -> bool) -> Result<Automaton> {
    limits::MODELICA.check(text.len(), file_name)?;
    modelica::read(text, has_column).map_err(|fault| fault.in_file(file_name, text))?.finish(file_name)
}

/// Reads the text of a SpaceEx model and of its configuration, which may be empty. The names are for error messages.
pub fn from_spaceex(text: &str, file_name: &str, config: &str, config_name: &str) -> Result<Automaton> {
    limits::SPACEEX.check(text.len(), file_name)?;
    limits::SPACEEX_CONFIG.check(config.len(), config_name)?;
    spaceex::read(text, file_name, config, config_name)?.finish(file_name)
}
