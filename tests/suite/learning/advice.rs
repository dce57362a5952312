//! What the learner says when the spec or the traces fall short.

use modeforge::model::Timing;

use crate::plants;
use crate::recording::{Recording, learn};
use crate::systems::{Model, affine, num, var};

#[track_caller]
fn assert_advises(spec: &str, training: &[Recording], words: &str) {
    let advice = learn(spec, training).findings.advice;
    assert!(advice.iter().any(|advice| advice.contains(words)), "{advice:?}");
}

#[test]
fn a_good_model_gets_no_advice() {
    let plant = plants::heater();
    for noise in [0.0, 0.01] {
        let findings = learn(plant.spec, &plant.noisy(noise, 1)).findings;
        assert!(findings.advice.is_empty() && findings.weak_edges.is_empty());
        assert!(findings.free_run[0].2 < 1e-5 + 1.5 * noise);
    }
}

#[test]
fn too_few_terms() {
    let mut model = Model::new("van_der_pol", Timing::Continuous, 0.05);
    let x = model.state("x", 0.0);
    let v = model.derivative(x, 0.0);
    model.location("only", [(v, (num(1.0) - var(x).pow(2.0)) * var(v) - var(x))]);
    assert_advises("state x\nflow x'' in matrix", &[model.record(&[0.5, 0.0], 400)], "more terms");
}

#[test]
fn an_order_too_low() {
    let mut model = Model::new("spring", Timing::Continuous, 0.05);
    let x = model.state("x", 0.0);
    let v = model.derivative(x, 0.0);
    model.location("only", [(v, affine(0.0, [(-2.3, x), (-0.17, v)]))]);
    assert_advises("state x\nflow x' in matrix", &[model.record(&[1.0, 0.0], 400)], "higher order");
}

#[test]
fn a_missing_input() {
    let mut model = Model::new("driven", Timing::Continuous, 0.05);
    let (x, u) = (model.state("x", 0.0), model.input("u", false, |t| (0.9 * t).sin() + (0.13 * t * t).cos()));
    model.location("only", [(x, affine(0.0, [(-0.7, x), (1.3, u)]))]);
    assert_advises("state x\nflow x' in matrix", &[model.record(&[1.0], 400)], "`input`");
}

#[test]
fn too_little_data() {
    let mut plant = plants::heater();
    let brief = [plant.model.record(&[19.0], 80)];
    assert_advises(plant.spec, &brief, "little data");
    let weak = learn(plant.spec, &brief).findings.weak_edges;
    assert_eq!(weak.iter().map(|edge| edge.switches).collect::<Vec<_>>(), [1, 1]);
}
