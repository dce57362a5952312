//! The search on a damped spiral, along which variables are as correlated as in a trace.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::Spec;
use crate::expr::{Expr, rounded};
use crate::spec::Domain;

/// What the learner allows exact data.
const TOLERANCE: f64 = 1e-6;

struct Case {
    spec: Spec,
    domain: Symbolic,
    samples: Samples,
}

impl Case {
    /// Rows in weak form, with two nodes each. The variables `x`, `y` and `z` wind through the first `ranges`.
    fn new(law: &str, ranges: &[(f64, f64)], operators: &str) -> Self {
        const ROWS: usize = 400;
        let names = ["x", "y", "z"][..ranges.len()].join(", ");
        let text = format!(
            "input {names}\noutput f, g\nflow f in symbolic({names}) {operators}\nflow g in linear {{ {law} }}"
        );
        let spec = Spec::parse(&text, "s.phi").unwrap();
        let (Domain::Symbolic(domain), Domain::Linear(law)) = (&spec.flows[0].domain, &spec.flows[1].domain) else {
            unreachable!()
        };
        let point = |node: usize| -> Vec<f64> {
            let t = node as f64 / (2 * ROWS) as f64;
            let wave = |i: f64| 0.5 + 0.5 * (-0.7 * t).exp() * (t * (5.0 + 1.3 * i) + 0.9 * i).cos();
            [0.0, 0.0]
                .into_iter()
                .chain(ranges.iter().zip(0..).map(|((a, b), i)| a + (b - a) * wave(f64::from(i))))
                .collect()
        };
        let points: Vec<Vec<f64>> = (0..2 * ROWS).map(point).collect();
        let samples = Samples {
            nodes_per_row: 2,
            exact: true,
            variables: domain.variables.iter().map(|id| (*id, points.iter().map(|at| at[id.0]).collect())).collect(),
            kernel: vec![0.5 / TOLERANCE; 2 * ROWS],
            target: points
                .chunks(2)
                .map(|row| (law[0].eval(&row[0]) + law[0].eval(&row[1])) * 0.5 / TOLERANCE)
                .collect(),
        };
        Self { domain: domain.clone(), spec, samples }
    }

    fn search(&self) -> Fit {
        search(&self.samples, &self.domain, &[])
    }

    fn printed(&self, fit: Fit, digits: usize) -> String {
        let short =
            |leaf: &Expr| if let Expr::Const(c) = leaf { Expr::Const(rounded(*c, digits)) } else { leaf.clone() };
        self.spec.variables.print(&finish::formula(&self.samples, fit).value().map_leaves(&mut { short }))
    }
}

/// Each law is written as the search prints it, so it must come back letter for letter.
fn assert_found(law: &str, ranges: &[(f64, f64)], operators: &str) {
    let case = Case::new(law, ranges, operators);
    assert_eq!(case.printed(case.search(), 15), law);
}

#[test]
fn finds_polynomials() {
    assert_found("-0.00016 + 2*x - y", &[(1.0, 9.0), (1.0, 9.1)], "{ +, -, * }");
    assert_found("1.2 - y - 2*z^2 + 0.7*x*y + 0.3*x*y*z", &[(1.0, 2.0), (0.5, 2.0), (-1.0, 1.0)], "{ +, -, * }");
}

#[test]
fn a_law_beats_its_taylor_series_on_a_narrow_range() {
    assert_found("1/x", &[(4.0, 4.2)], "{ +, -, *, / }");
    assert_found("0.071*y - 0.083*sqrt(x)", &[(3.0, 3.3), (1.0, 5.0)], "{ +, -, *, sqrt }");
    assert_found("-6.2*y - 10*sin(x)", &[(-0.9, -0.7), (0.0, 3.0)], "{ +, -, *, sin, cos }");
}

#[test]
fn fits_constants_within_terms() {
    assert_found("x/(1.7 + x)", &[(1.0, 2.0)], "{ +, -, *, / }");
    assert_found("exp(-0.3*x)", &[(1.0, 2.0)], "{ +, -, *, /, exp }");
    assert_found("sin(0.4 + 2.3*x)", &[(-1.0, 3.0)], "{ +, -, *, sin, cos }");
    assert_found("-0.2*x + 0.7*x*y/(0.5 + x)", &[(0.2, 4.0), (1.0, 3.0)], "{ +, -, *, / }");
    assert_found("-9.81 - 0.2*x*abs(x)", &[(-5.0, 4.0)], "{ +, -, *, abs }");
}

#[test]
fn noise_adds_no_term() {
    let mut case = Case::new("2*exp(-0.7*x) - 0.5*y", &[(0.0, 5.0), (0.0, 2.0)], "{ +, -, *, exp }");
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    case.samples.exact = false;
    case.samples.target.iter_mut().for_each(|y| *y += rng.random_range(-0.01..0.01) / TOLERANCE);
    assert_eq!(case.printed(case.search(), 2), "-0.5*y + 2*exp(-0.7*x)");
}

#[test]
fn no_formula_spans_two_modes() {
    let case = Case::new("1 + abs(x - 1)", &[(0.0, 3.0)], "{ +, -, *, /, sqrt } budget 400");
    assert!(!case.search().is_within_tolerance(&case.samples));
}

#[test]
fn no_formula_has_a_pole_in_the_data() {
    let case = Case::new("1/(x - 1)", &[(0.0, 3.0)], "{ +, -, *, / } budget 200");
    let expr = case.search().sum.to_expr();
    let (low, high) = crate::numeric::extremes(case.samples.variables[0].1.iter().copied());
    let values = (0..=100_000).map(|i| expr.eval(&[0.0, 0.0, low + (high - low) * f64::from(i) / 1e5]));
    assert!(values.fold(0.0, |most: f64, y| most.max(y.abs())) < 1e4);
}

#[test]
fn keeps_to_the_operators_and_the_size() {
    let case = Case::new("sin(x) + x*y", &[(0.0, 3.0), (1.0, 2.0)], "{ +, - }");
    assert!(case.search().sum.0.iter().all(|(_, term)| term.cost() <= 1.0));
    let case = Case::new("sin(x) + x*y", &[(0.0, 3.0), (1.0, 2.0)], "{ +, -, * } size 9");
    assert!((5..=9).contains(&case.search().sum.to_expr().size()));
}

#[test]
fn revising_refits_a_hint_and_drops_what_it_does_not_need() {
    let case = Case::new("1 + 3/(2.5 + x)", &[(0.0, 4.0)], "{ +, *, / } budget 1");
    let x = Expr::Var(case.domain.variables[0]);
    let hint = Expr::Const(5.0) + x.clone().pow(2.0) + Expr::Const(1.0) / (Expr::Const(2.0) + x);
    let fit = revise(&case.samples, &case.domain, &[Sum::from_expr(&hint).unwrap()]);
    assert_eq!(case.printed(fit, 15), "1 + 3/(2.5 + x)");
}

#[test]
fn the_thread_count_changes_nothing() {
    let case = Case::new("1 + tanh(x*y)", &[(0.0, 3.0), (1.0, 2.0)], "{ +, -, *, / } budget 300");
    let with =
        |threads| rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| case.search().sum);
    assert_eq!(with(1), with(3));
}

#[test]
fn few_rows_and_constant_variables_give_a_formula() {
    let case = Case::new("1 + x", &[(2.0, 2.0), (0.0, 0.0)], "{ +, -, *, /, sin, exp, log, sqrt }");
    for (rows, expected) in [(0, "0"), (1, "3"), (2, "3"), (400, "3")] {
        assert_eq!(case.printed(search(&case.samples.subset(rows, 0), &case.domain, &[]), 15), expected);
    }
}
