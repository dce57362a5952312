//! What SpaceEx's `<note>` elements say, as JSON: the things that `import` can't tell from the equations.

use serde::{Deserialize, Serialize};

use crate::model::layout::Layout;

/// On the base component.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ComponentNote {
    pub(crate) layout: Layout,
    /// Whether the transitions are the steps of difference equations.
    pub(crate) discrete: bool,
}

/// On a variable.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub(crate) enum VariableNote {
    Time,
    Dwell,
    /// The time since the last sample.
    SampleClock,
    /// The time since a pause began.
    PauseClock,
    /// An unknown in [-1, 1] that scales a deviation.
    Error,
    State {
        column: String,
    },
    Output {
        column: String,
    },
    HiddenState {
        name: String,
    },
    HiddenOutput {
        name: String,
    },
    Parameter {
        name: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        min: Option<f64>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max: Option<f64>,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        fixed: bool,
    },
    Input {
        column: String,
        held: bool,
    },
    Derivative {
        of: String,
    },
    Past {
        of: String,
    },
}

/// On a location, which is one convex part of one of the model's.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LocationNote {
    pub(crate) location: String,
    pub(crate) mode: String,
    /// Whether it only stands for the start or for a pause.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) passing: bool,
}

/// On a transition.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct TransitionNote {
    /// Which inequalities of the guard, counted from 0, are strict in the model. Flow* has only closed ones.
    pub(crate) strict: Vec<usize>,
}
