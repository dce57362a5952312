//! Models of several parts: two thermostats, and a timer that opens a vent.

use modeforge::expr::{Parameter, VarId};
use modeforge::model::{Network, Timing};
use modeforge::simulate::simulate;
use modeforge::{Automaton, Model, Trace};

const HOUSE: &str = include_str!("../fixtures/house-v2.json");
const PERIOD: f64 = 0.25;
const ROWS: usize = 240;

fn edited(edits: &[(&str, &str)]) -> modeforge::Result<Model> {
    let edit = |text: String, (from, to): &(&str, &str)| {
        assert!(text.contains(from), "{from}");
        text.replace(from, to)
    };
    Model::from_json(&edits.iter().fold(HOUSE.to_owned(), edit), "m.json")
}

fn house() -> Model {
    edited(&[]).unwrap()
}

/// The house in closed form, with a clock for the vent alone.
#[derive(Clone, Copy)]
struct House {
    rooms: [f64; 2],
    /// Whether the hall and the study are heated, and the vent is open.
    on: [bool; 3],
    clock: f64,
}

impl House {
    const START: Self = Self { rooms: [20.0; 2], on: [true, false, false], clock: 0.0 };
    const RATES: [f64; 2] = [0.1, 0.2];

    fn rests(&self) -> [f64; 2] {
        let [hall, study, vent] = self.on.map(f64::from);
        [10.0 + 20.0 * hall - 3.0 * vent, 10.0 + 15.0 * study]
    }

    fn flowed(self, time: f64, decay: impl Fn(f64) -> f64) -> Self {
        let rests = self.rests();
        let rooms = [0, 1].map(|room| rests[room] + (self.rooms[room] - rests[room]) * decay(Self::RATES[room] * time));
        Self { rooms, clock: self.clock + time, ..self }
    }

    /// The first part with an edge to take.
    fn enabled(&self) -> Option<usize> {
        let Self { rooms: [a, b], on: [hall, study, vent], clock } = *self;
        let hall = if hall { a >= 21.0 } else { a <= 19.0 };
        let study = if study { b >= 22.0 || vent } else { b <= 18.0 && !vent };
        [hall, study, clock >= if vent { 2.3 } else { 7.1 }].iter().position(|holds| *holds)
    }

    fn switched(mut self) -> Self {
        while let Some(part) = self.enabled() {
            self.on[part] ^= true;
            self.clock = if part == 2 { 0.0 } else { self.clock };
        }
        self
    }

    fn step(mut self, timing: Timing) -> Self {
        let exact = |x: f64| (-x).exp();
        let mut left = PERIOD;
        match timing {
            Timing::Sampled => return self.switched().flowed(PERIOD, exact),
            Timing::Discrete => {
                let checked = Self { clock: self.clock + PERIOD, ..self }.switched();
                return Self { clock: checked.clock, ..checked.flowed(PERIOD, |x| 1.0 - x) };
            }
            Timing::Continuous => {}
        }
        while self.flowed(left, exact).enabled().is_some() {
            let (_, time) = (0..60).fold((0.0, left), |(early, late): (f64, f64), _| {
                let middle = early.midpoint(late);
                if self.flowed(middle, exact).enabled().is_some() { (early, middle) } else { (middle, late) }
            });
            (self, left) = (self.flowed(time, exact).switched(), left - time);
        }
        self.flowed(left, exact)
    }
}

#[test]
fn a_network_follows_its_closed_form_under_each_timing() {
    let term = "{\"name\": \"open\", \"role\": \"term\"}";
    let past =
        format!("{term}, {{\"name\": \"a[k-1]\", \"role\": \"past\"}}, {{\"name\": \"b[k-1]\", \"role\": \"past\"}}");
    let discrete = [
        ("continuous", "discrete"),
        (term, &past),
        ("a' = heating - 0.1*(a - 10) - 0.3*open", "a[k] = a[k-1] + 0.25*(heating - 0.1*(a[k-1] - 10) - 0.3*open)"),
        ("b' = 3 - 0.2*(b - 10)", "b[k] = b[k-1] + 0.75 - 0.05*(b[k-1] - 10)"),
        ("b' = -0.2*(b - 10)", "b[k] = b[k-1] - 0.05*(b[k-1] - 10)"),
        ("\"a >", "\"a[k-1] >"),
        ("\"a <", "\"a[k-1] <"),
        ("\"b >", "\"b[k-1] >"),
        ("\"b <", "\"b[k-1] <"),
        ("\"open\": 0.0", "\"a[k-1]\": 20, \"b[k-1]\": 20"),
    ];
    for edits in [&[][..], &[("continuous", "sampled")], &discrete] {
        let flat = edited(edits).unwrap().flatten().unwrap();
        let time = (0..ROWS).map(|row| row as f64 * PERIOD).collect();
        let scenario =
            Trace::new("s", &flat.variables, time, ["a", "b"].map(|name| (name, vec![f64::NAN; ROWS]))).unwrap();
        let run = simulate(&flat, &scenario, None).unwrap();
        let (mut house, mut combinations) = (House::START, std::collections::HashSet::new());
        for row in 0..ROWS {
            for (room, expected) in house.rooms.iter().enumerate() {
                let found = run.trace.column(VarId(2 + room))[row];
                assert!((found - expected).abs() < 1e-5, "{:?}, row {row}: {found} is not {expected}", flat.timing);
            }
            house = house.step(flat.timing);
            combinations.insert(house.on);
        }
        assert_eq!(combinations.len(), 6);
    }
}

#[test]
fn a_network_is_saved_and_shown_by_its_parts() {
    assert_eq!(house().to_json(), HOUSE);
    insta::assert_snapshot!(house());
}

#[test]
fn a_single_automaton_flattens_to_itself() {
    let oven = Automaton::from_json(include_str!("../fixtures/oven-v2.json"), "m.json").unwrap();
    assert_eq!(Model::from(oven.clone()).flatten().unwrap(), oven);
    let flat = house().flatten().unwrap();
    assert_eq!(Automaton::from_json(&flat.to_json(), "m.json").unwrap(), flat);
}

#[test]
fn the_edges_of_earlier_parts_come_first() {
    let flat = house().flatten().unwrap();
    let targets: Vec<&str> =
        flat.edges_from(flat.start.location).map(|(_, edge)| &*flat.locations[edge.to.0].name).collect();
    assert_eq!(targets, ["off_off_shut", "on_on_shut", "on_off_open"]);
}

#[test]
fn a_model_with_no_part_has_one_mode() {
    let oven = Automaton::from_json(include_str!("../fixtures/oven-v2.json"), "m.json").unwrap();
    let shared = oven.modes[0].flow.clone();
    let model = Model::new(Network { shared, parts: Vec::new(), ..Model::from(oven.clone()).into_network() }).unwrap();
    assert_eq!(Model::from_json(&model.to_json(), "m.json").unwrap(), model);
    let flat = model.flatten().unwrap();
    assert_eq!((flat.modes.len(), &flat.modes[0].flow, flat.edges.len()), (1, &oven.modes[0].flow, 0));
}

#[test]
fn new_values_change_nothing_else_in_the_file() {
    let mut model = house();
    let high = |value| [Parameter { value, ..(*house().parameters[0]).clone() }.into()];
    model.set_parameters(&high(22.5)).unwrap();
    assert!(model.set_parameters(&high(30.0)).is_err());
    assert_eq!(model, edited(&[("\"value\": 21.0", "\"value\": 22.5")]).unwrap());
}

#[test]
fn too_large_a_product_is_refused_and_still_saved() {
    let with_timers = |count: usize| {
        let mut network = house().into_network();
        let mut timer = network.parts[2].clone();
        timer.modes.iter_mut().for_each(|mode| mode.flow.clear());
        network
            .parts
            .extend((0..count).map(|index| modeforge::model::Part { name: format!("t{index}"), ..timer.clone() }));
        Model::new(network).unwrap()
    };
    assert_eq!(with_timers(9).flatten().unwrap().locations.len(), 4096);
    let large = with_timers(10);
    assert!(large.flatten().unwrap_err().to_string().contains("8192 combinations"));
    assert!(with_timers(990).flatten().unwrap_err().to_string().contains("combinations"));
    assert_eq!(Model::from_json(&large.to_json(), "m.json").unwrap(), large);
}

#[test]
fn a_broken_network_names_the_part_and_the_rule() {
    for (from, to, message) in [
        ("{\"equation\": \"open = 1\"}", "", "part vent, mode open: it has no equation for `open`"),
        ("open = ", "heating = ", "part vent, modes: `heating` is already set"),
        ("heating = 2", "heating = 2 - open", "part hall, mode on: in the equation for `heating`, a term reads a term"),
        ("0.3*open", "dwell", "flow: the equation for `a` reads `dwell`"),
        ("a' = heating - 0.1*(a - 10) - 0.3*open", "open = 1", "flow: the term `open` must be set by a part"),
        ("{\"equation\": \"a' = heating - 0.1*(a - 10) - 0.3*open\"}", "", "nor a part has an equation for `a'`"),
        ("\"study\"", "\"hall\"", "parts: the name `hall` is used twice"),
        ("\"start\": \"shut\"", "\"start\": \"on\"", "there is no location `on`"),
        ("\"parts\":", "\"edges\": [], \"parts\":", "beside `parts`, a model has no"),
        ("\"role\": \"term\"", "\"role\": \"output\"", "`values` has no"),
    ] {
        let result = edited(&[(from, to), (", \"open\": 0.0", "")]);
        let error = result.expect_err(to).to_string();
        assert!(error.contains(message), "{error}");
    }
}
