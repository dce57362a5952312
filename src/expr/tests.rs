//! Seeded property tests on random expressions.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{Expr, Func, Op, Program, VarId};

/// A number of any size, with all its digits.
pub(crate) fn random_number(rng: &mut impl Rng) -> f64 {
    rng.random_range(-1.0..1.0) * 10_f64.powi(rng.random_range(-30..30))
}

/// A tree that no simplification has touched.
pub(crate) fn random_expr<R: Rng>(rng: &mut R, variables: &[VarId], depth: usize, number: fn(&mut R) -> f64) -> Expr {
    let below = |rng: &mut R| Box::new(random_expr(rng, variables, depth - 1, number));
    match rng.random_range(0..if depth == 0 { 3 } else { 12 }) {
        0 => Expr::Const(number(rng)),
        1 | 2 => Expr::Var(variables[rng.random_range(0..variables.len())]),
        3 => match *below(rng) {
            // The text `-2` is a number, so no text is the negation of one.
            Expr::Const(c) => Expr::Const(c),
            operand => Expr::Neg(Box::new(operand)),
        },
        4 => Expr::Pow(below(rng), [2.0, 3.0, -1.0, 1.5][rng.random_range(0..4)]),
        5 => Expr::Call(Func::ALL[rng.random_range(0..Func::ALL.len())], below(rng)),
        _ => Expr::Binary([Op::Add, Op::Sub, Op::Mul, Op::Div][rng.random_range(0..4)], below(rng), below(rng)),
    }
}

/// Expressions in two variables, each with a point at which all its parts are of moderate size.
fn cases() -> impl Iterator<Item = (Expr, [f64; 2])> {
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    let case = move || {
        let expr = random_expr(&mut rng, &[VarId(0), VarId(1)], 4, |rng| rng.random_range(-2.0..2.0));
        (expr, [rng.random_range(-2.0..2.0), rng.random_range(-2.0..2.0)])
    };
    let moderate = |(expr, at): &(Expr, [f64; 2])| {
        let mut all = true;
        expr.walk(&mut |part| all &= (0.01..30.0).contains(&part.eval(at).abs()));
        all
    };
    std::iter::repeat_with(case).filter(moderate).take(2000)
}

fn assert_close(found: f64, expected: f64, tolerance: f64, expr: &Expr) {
    assert!((found - expected).abs() <= tolerance * (1.0 + expected.abs()), "{found} is not {expected} for {expr:?}");
}

#[test]
fn derivatives_match_finite_differences() {
    const STEP: f64 = 1e-7;
    for (expr, [x, y]) in cases() {
        let slope = (expr.eval(&[x + STEP, y]) - expr.eval(&[x - STEP, y])) / (2.0 * STEP);
        assert_close(expr.derivative(VarId(0)).eval(&[x, y]), slope, 1e-4, &expr);
    }
}

#[test]
fn a_square_root_is_flat_below_zero() {
    assert_eq!(Expr::Var(VarId(0)).call(Func::Sqrt).derivative(VarId(0)).eval(&[-1.0]), 0.0);
}

#[test]
fn programs_give_exactly_what_eval_gives() {
    for (expr, [x, y]) in cases() {
        let program = Program::new(2, [&expr]);
        let (mut one, mut two) = (program.registers(1), program.registers(2));
        one[..2].copy_from_slice(&[x, y]);
        two[..4].copy_from_slice(&[1.0, x, 1.0, y]);
        program.run(&mut one);
        program.run_lanes(&mut two, 2);
        let output = program.outputs()[0];
        assert_eq!([one[output], two[2 * output + 1]], [expr.eval(&[x, y]); 2], "{expr:?}");
    }
}

#[test]
fn rewriting_keeps_the_value() {
    for (expr, at) in cases() {
        for rewritten in [Expr::weighted_sum(expr.terms()), expr.simplified(), expr.map_leaves(&mut Expr::clone)] {
            assert_close(rewritten.eval(&at), expr.eval(&at), 1e-9, &expr);
        }
    }
}

#[test]
fn a_weighted_sum_splits_into_its_terms() {
    let [x, y] = [VarId(0), VarId(1)].map(Expr::Var);
    let one = Expr::Const(1.0);
    let terms = [one.clone(), x.clone(), x.clone() * y.clone(), one / x.clone(), x.pow(2.0) / y.call(Func::Sqrt)];
    for coefficient in [1.0, -1.0, 2.5, -1e-9] {
        let weighted = terms.clone().map(|term| (coefficient, term));
        assert_eq!(Expr::weighted_sum(weighted.clone()).terms(), weighted);
    }
}
