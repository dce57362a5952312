//! What a component's type says about it.

use super::class::{Class, Component, Modifiers};
use crate::formats::interchange::syntax::{Kind, Node};
use crate::limits;

/// The standard library's temperatures. They start at [`STANDARD_TEMPERATURE`], and are not negative.
const TEMPERATURES: &str =
    "ThermodynamicTemperature Temperature DebyeTemperature FermiTemperature CurieTemperature NeelTemperature";
const STANDARD_TEMPERATURE: f64 = 288.15;
/// Its units that range from 0 to 1.
const FRACTIONS: &str = "MassFraction MoleFraction";
/// Its other units that are not negative.
const NOT_NEGATIVE: &str = "Distance Breadth Height Thickness Radius Diameter Mass LinearDensity SurfaceDensity \
    DynamicViscosity KinematicViscosity Efficiency VolumeDensityOfCharge SurfaceDensityOfCharge Capacitance \
    Permittivity PermittivityOfVacuum SelfInductance AmountOfSubstance MolarMass MolarVolume OsmoticPressure \
    StoichiometricCoefficient EffectiveMass Density RelativeDensity SpecificVolume AbsolutePressure BulkModulus \
    StaticPressure SoundPressure PartialPressure";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Type<'a> {
    Real,
    Integer,
    Boolean,
    Enumeration(&'a [String]),
    /// A string, or one of the blocks in an exported model.
    Other,
}

/// What a component's declaration and its type say together. The declaration prevails.
#[derive(Debug, Default)]
pub(super) struct Attributes<'a> {
    prefixes: Vec<&'a str>,
    pub(super) start: Option<Node>,
    pub(super) fixed: Option<Node>,
    pub(super) min: Option<Node>,
    pub(super) max: Option<Node>,
}

impl<'a> Attributes<'a> {
    /// The type is `None` if import does not know it.
    pub(super) fn of(component: &'a Component, class: &'a Class) -> (Option<Type<'a>>, Self) {
        let mut attributes = Self::default();
        attributes.inherit(&component.prefixes, &component.modifiers);
        let mut name = component.type_name();
        for _ in 0..limits::NESTING {
            let Some(local) = class.classes.iter().find(|nested| nested.name() == name) else {
                let kind = class.expand(name).iter().find_map(|path| attributes.standard(path, &component.type_name));
                return (kind, attributes);
            };
            let Some((prefixes, base)) = &local.alias else {
                return ((!local.literals.is_empty()).then_some(Type::Enumeration(&local.literals)), attributes);
            };
            attributes.inherit(prefixes, &local.modifiers);
            name = base;
        }
        (None, attributes)
    }

    pub(super) fn has(&self, prefix: &str) -> bool {
        self.prefixes.contains(&prefix)
    }

    fn inherit(&mut self, prefixes: &'a [String], modifiers: &Modifiers) {
        self.prefixes.extend(prefixes.iter().map(String::as_str));
        let Self { start, fixed, min, max, .. } = self;
        for (name, attribute) in [("start", start), ("fixed", fixed), ("min", min), ("max", max)] {
            *attribute = attribute.take().or_else(|| modifiers.value(name).cloned());
        }
    }

    /// A type of the language or of its standard library, which is named at `place`.
    fn standard(&mut self, path: &str, place: &Node) -> Option<Type<'a>> {
        let path = path.trim_start_matches('.');
        let port = path.strip_prefix("Modelica.Blocks.Interfaces.").unwrap_or_default();
        let ports = [("Input", "input"), ("Output", "output")];
        let port = ports.into_iter().find_map(|(suffix, prefix)| Some((port.strip_suffix(suffix)?, prefix)));
        self.prefixes.extend(port.map(|(_, prefix)| prefix));
        match port.map_or(path, |(base, _)| base) {
            "Real" => return Some(Type::Real),
            "Integer" => return Some(Type::Integer),
            "Boolean" => return Some(Type::Boolean),
            "String" => return Some(Type::Other),
            _ => {}
        }
        let unit = path.strip_prefix("Modelica.Units.").or(path.strip_prefix("Modelica.SIunits."))?;
        let is_among = |units: &str| units.split(' ').any(|each| each == unit.trim_start_matches("SI."));
        let number = |units: &[&str], value| {
            units.iter().any(|units| is_among(units)).then(|| place.with(Kind::Number(value), Vec::new()))
        };
        self.start = self.start.take().or(number(&[TEMPERATURES], STANDARD_TEMPERATURE));
        self.min = self.min.take().or(number(&[TEMPERATURES, FRACTIONS, NOT_NEGATIVE], 0.0));
        self.max = self.max.take().or(number(&[FRACTIONS], 1.0));
        Some(Type::Real)
    }
}
