use super::*;

fn parse(text: &str) -> Spec {
    Spec::parse(text, "s.phi").unwrap_or_else(|error| panic!("{error}"))
}

fn refusal(text: &str) -> String {
    Spec::parse(text, "s.phi").expect_err(text).to_string()
}

fn printed(spec: &Spec, terms: &[Expr]) -> String {
    terms.iter().map(|term| spec.variables.print(term)).collect::<Vec<_>>().join(", ")
}

/// Each flow as `targets: terms`.
fn flows(spec: &Spec) -> Vec<String> {
    let variables = |ids: &[VarId]| printed(spec, &ids.iter().copied().map(Expr::Var).collect::<Vec<_>>());
    let flow = |flow: &Candidates| match &flow.domain {
        Domain::Linear(terms) => format!("{}: {}", variables(&flow.targets), printed(spec, terms)),
        Domain::Symbolic(symbolic) => format!("{}: f({})", variables(&flow.targets), variables(&symbolic.variables)),
    };
    spec.flows.iter().map(flow).collect()
}

fn names(spec: &Spec) -> Vec<&str> {
    spec.variables.iter().map(|(_, variable)| variable.name.as_str()).collect()
}

const EVERYTHING: &str = r#"
system duffing   # a comment with ( and "
time  t
state x
state temp = "Room ""A"" #1 (°C)"
input u
input valve held

flow x'' in linear { 1, x, x', x^3, u }
flow temp' in symbolic(temp, x, valve) { +, -, *, /, sqrt, ^ } size 20 seed 7 budget 1e4
guard in linear {
    x,   # position
    x', x**2, dwell, t,
}
tolerance 1e-6
tolerance temp 0.5
window 10 step 5
switching sampled
modes at most 3"#;

#[test]
fn reads_every_statement() {
    let spec = parse(EVERYTHING);
    assert_eq!(spec.name, "duffing");
    assert_eq!(spec.layout.time, Clock::Column("t".into()));
    assert_eq!(names(&spec), ["t", "dwell", "x", "temp", "u", "valve", "x'"]);
    assert_eq!(spec.variables[VarId(3)].column.as_deref(), Some("Room \"A\" #1 (°C)"));
    assert_eq!(spec.variables.with_role(|role| role == Role::Input { held: true }), [VarId(5)]);
    assert_eq!(flows(&spec), ["x': 1, x, x', x^3, u", "temp: f(temp, x, valve)"]);
    assert_eq!(printed(&spec, spec.guard_terms.as_ref().unwrap()), "x, x', x^2, dwell, t");
    assert_eq!(spec.tolerance, [(VarId(2), 1e-6), (VarId(3), 0.5)]);
    assert_eq!((spec.window, spec.step, spec.timing), (Some(10), Some(5), Some(Timing::Sampled)));
    assert_eq!(spec.modes, 1..=3);
    let Domain::Symbolic(symbolic) = &spec.flows[1].domain else { panic!("not symbolic") };
    assert_eq!(symbolic.operators[3..], [Operator::Arithmetic(Op::Div), Operator::Call(Func::Sqrt), Operator::Power]);
    assert_eq!((symbolic.size, symbolic.budget, symbolic.seed), (Some(20), Some(10_000), 7));
}

#[test]
fn line_ends_and_blanks_do_not_matter() {
    for (from, to) in [("\n", "\r\n"), ("\n", "\r"), ("\n", " \t\n\n"), ("  ", "\u{a0}")] {
        assert_eq!(parse(&format!("\u{feff}{}", EVERYTHING.replace(from, to))), parse(EVERYTHING));
    }
}

#[test]
fn statements_come_in_any_order() {
    let spec = parse("guard in linear { x' }\nflow y in linear { x' }\nflow x'' in matrix\nstate x\noutput y\nmodes 2");
    assert_eq!(flows(&spec), ["y: x'", "x': 1, x, x'"]);
    assert_eq!(spec.modes, 2..=2);
}

#[test]
fn names_the_clocks() {
    let column = |name: &str| Clock::Column(name.into());
    for (line, clock, name) in [
        ("time time", column("time"), "time"),
        ("time every", column("every"), "every"),
        ("time t = \"Time (s)\"", column("Time (s)"), "t"),
        ("time \"Time (s)\"", column("Time (s)"), "time"),
        ("time \"s\"", column("s"), "s"),
        ("time every 0.01", Clock::Every(0.01), "time"),
        ("", Clock::Detect, "time"),
    ] {
        let spec = parse(&format!("{line}\nstate x\nflow x' in linear {{ {name} }}"));
        assert_eq!((&spec.layout.time, names(&spec)[0]), (&clock, name));
    }
    assert_eq!(names(&parse("state time, dwell\nflow time', dwell' in matrix"))[..2], ["time_2", "dwell_2"]);
}

#[test]
fn keywords_are_not_reserved() {
    let spec =
        parse("state in, pi, sin\ninput held held\ninput poly\nflow in', pi', sin' in linear { pi, sin(sin), poly }");
    assert_eq!(flows(&spec), ["in, pi, sin: pi, sin(sin), poly"]);
}

#[test]
fn held_covers_the_inputs_before_it() {
    let spec = parse("input a, b held, c\noutput y\nflow y in matrix");
    assert_eq!(spec.variables.with_role(|role| role == Role::Input { held: true }), [VarId(2), VarId(3)]);
}

#[test]
fn expands_matrix() {
    assert_eq!(flows(&parse("state x, v\ninput u\nflow x''', v' in matrix")), ["x'', v: 1, x, x', x'', v, u"]);
    let discrete = parse("state x, v\ninput u\noutput y\nflow x[k], v[k], y in matrix");
    assert_eq!(flows(&discrete), ["x, v: 1, x[k-1], v[k-1], u[k-1]", "y: 1, x[k-1], v[k-1], u"]);
    let map = parse("input u\noutput y\nflow y in matrix");
    assert_eq!((flows(&map), map.timing), (vec!["y: 1, u".to_owned()], Some(Timing::Discrete)));
}

#[test]
fn difference_equations_add_their_past_samples() {
    let spec =
        parse("state x, z\ninput u\nflow x[k], z[ k ] in linear { x[k - 2], u, u[k], u[k-1] }\nguard in linear { x }");
    assert_eq!(names(&spec)[2..], ["x", "z", "u", "x[k-1]", "z[k-1]", "x[k-2]", "u[k-1]"]);
    assert_eq!(flows(&spec), ["x, z: x[k-2], u, u[k-1]"]);
    assert_eq!(printed(&spec, spec.guard_terms.as_ref().unwrap()), "x[k-1]");
}

#[test]
fn expands_poly_and_drops_repeats() {
    let spec = parse(
        "state x, y\nflow x', y' in linear { poly(x, y; 2), y*x, -2*x*x, 3, 1/x }\nguard in linear { poly(x; 2) }",
    );
    assert_eq!(flows(&spec), ["x, y: 1, x, y, x^2, x*y, y^2, 1/x"]);
    assert_eq!(printed(&spec, spec.guard_terms.as_ref().unwrap()), "x, x^2");
}

#[test]
fn follows_the_usual_precedence() {
    let spec = parse("state x\nflow x' in linear { 1 - -x^2 - x/2/4 + x^-1 + x^(3/2) + cos(pi) + sign(abs(-x)) }");
    let Domain::Linear(terms) = &spec.flows[0].domain else { panic!("not linear") };
    assert_eq!(terms[0].eval(&[0.0, 0.0, 4.0]), 1.0 + 16.0 - 0.5 + 0.25 + 8.0 - 1.0 + 1.0);
}

#[test]
fn reads_a_grey_box() {
    let spec = parse(
        "time t\nstate T\ninput outside\ninput valve held\nhidden air, oil
        parameter cooling in 0.01 .. 0.04 # fitted\nparameter loss = 0.01 in 0.001 .. 0.05
        parameter lag in 1..4\nparameter transport in 0 .. 60\nparameter n, late\nconstant turn = 2*pi
        flow T' = (air - T)/lag - loss*max(T, turn)^n
        flow oil' = cooling*(air - oil) + linear { 1, delay(valve, late) }
        flow air' in linear { 1, air - outside, oil, delay(valve, transport), delay(valve,transport) }\ntolerance 1",
    );
    assert_eq!(
        flows(&spec),
        ["T: ", "oil: 1, delay(valve, late)", "air: 1, air - outside, oil, delay(valve, transport)"]
    );
    let known: Vec<Expr> = spec.flows.iter().map(|flow| flow.known.clone()).collect();
    assert_eq!(printed(&spec, &known), "(air - T)/lag - loss*max(T, turn)^n, cooling*(air - oil), 0");
    let values: Vec<f64> = spec.parameters.iter().map(|each| crate::expr::rounded(each.value, 3)).collect();
    assert_eq!(values, [0.02, 0.01, 2.0, 30.0, 1.0, 1.0, crate::expr::rounded(std::f64::consts::TAU, 3)]);
    let [.., n, late, turn] = &spec.parameters[..] else { panic!("too few") };
    assert_eq!((n.low, late.low, late.fixed, turn.fixed), (f64::NEG_INFINITY, 0.0, false, true));
    assert_eq!((spec.variables.measured(), spec.tolerance), (vec![VarId(2)], vec![(VarId(2), 1.0)]));
    assert_eq!((spec.variables.delayed().count(), spec.open.len()), (2, 0));
}

#[test]
fn a_first_guess_lies_within_the_bounds() {
    let cases = [("-4 .. -1", -2.0), ("-1 .. 3", 1.0), ("0 ..", 1.0), ("5..", 10.0), (".. 0", -1.0), (".. 0.5", 0.25)];
    for (bounds, guess) in cases {
        assert_eq!(parse(&format!("state x\nparameter a in {bounds}\nflow x' = a")).parameters[0].value, guess);
    }
}

#[test]
fn any_domain_may_follow_a_formula() {
    for (domain, terms) in
        [("matrix # all", "1, x, u"), ("\n linear { u }", "u"), ("symbolic(delay(u, 2)) { + }", "f(delay(u, 2))")]
    {
        let spec = parse(&format!("state x\ninput u\nflow x' = 1 - x + {domain}"));
        assert_eq!(
            (spec.variables.print(&spec.flows[0].known), flows(&spec)),
            ("1 - x".into(), vec![format!("x: {terms}")])
        );
    }
}

#[test]
fn a_signal_with_no_flow_is_left_open() {
    let spec = parse("state x\noutput y\ninput u");
    assert_eq!((flows(&spec), spec.timing), (vec!["x: 1, x, u".to_owned(), "y: 1, x, u".to_owned()], None));
    assert_eq!(spec.open, [VarId(2), VarId(3)]);
    let mixed = parse("state x, v\nflow x[k] in linear { v[k-1] }");
    assert_eq!((flows(&mixed)[1].as_str(), mixed.open), ("v: 1, x[k-1], v[k-1]", vec![VarId(3)]));
}

#[test]
fn assumes_a_spec_from_columns() {
    let columns = ["Room temp (°C)", "V(in)", "V(out)", "2nd", "%", "x", "time"].map(String::from);
    let spec = Spec::assume(Layout::default(), &columns).unwrap();
    assert_eq!(names(&spec), ["time_2", "dwell", "Room_temp", "V_in", "V_out", "x2nd", "x_2", "x", "time"]);
    assert!(spec.is_assumed && flows(&spec)[0].ends_with(": 1, Room_temp, V_in, V_out, x2nd, x_2, x, time"));
    assert!(Spec::assume(Layout::default(), &[]).is_err());
}

#[test]
fn errors_underline_the_place_and_suggest_the_fix() {
    let after_declarations = [
        "stat y",
        "x' = -x",
        "state Room temp",
        "state y = \"open",
        "state x",
        "input y = \"x\"",
        "flow x' in linar { x }",
        "flow x' = matrix",
        "flow x' in linear { 1, x",
        "flow x' in linear { 1, x\nwindow 3",
        "flow x' in linear { }",
        "flow x' in linear { 2x }",
        "flow x' in linear { x + }",
        "flow x' in linear { (x }",
        "flow x' in linear { x^x }",
        "flow x' in linear { x/0 }",
        "flow x' in linear { ln(x) }",
        "flow x' in linear { sqr(x) }",
        "flow x' in linear { vlave }",
        "flow x' in linear { y }",
        "flow x' in linear { x' }",
        "flow x' in linear { valve' }",
        "flow x' in linear { x[k-1] }",
        "flow x' in linear { poly(x, valve, 2) }",
        "flow x’ in matrix",
        "flow x in matrix",
        "flow valve' in matrix",
        "flow x', x'' in matrix",
        "flow x[k+1] in matrix",
        "flow x[k] in linear { x }",
        "flow x[k] in linear { x[k-101] }",
        "flow x''''''' in matrix",
        "state v\nflow x', v[k] in matrix",
        "hidden v  # speed\nflow x' in matrix",
        "output y\nflow x', y in linear { y }",
        "flow x' in symbolic(x) { +, % }",
        "flow x' in symbolic(x) { + } size 0",
        "flow x[k] in matrix\nswitching continuous",
        "flow x' in matrix\nguard in linear { 1 }",
        "flow x' in matrix\ntolerance 0",
        "flow x' in matrix\ntolerance valve 1",
        "flow x' in matrix\nwindow 2.5",
        "flow x' in matrix\nmodes 2\nmodes 3 # again",
        "parameter a\nflow x' = -x",
        "parameter a = 9 in 1 .. 7\nflow x' = a",
        "parameter a in 7 .. 1\nflow x' = a",
        "parameter a in 2 .. 2\nflow x' = a",
        "parameter a in 0...7\nflow x' = a",
        "parameter a in 1, 7\nflow x' = a",
        "parameter a = x\nflow x' = a",
        "parameter a, a\nflow x' = a",
        "parameter x",
        "parameter a\nflow a' = x",
        "parameter a in -1 .. 1\nflow x' = x/a",
        "constant g",
        "parameter loss\nflow x' = -los*x",
        "hidden v\nflow x' = -x\nflow v' = x",
        "hidden v\nflow x', v' in matrix\ntolerance v 1",
        "flow x' = delay(x, 1)",
        "flow x' = delay(2*valve, 1)",
        "flow x' = delay(valve)",
        "flow x' = delay(valve, -1)",
        "flow x' = delay(valve, x)",
        "parameter d in -1 .. 5\nflow x' = delay(valve, d)",
        "flow x' = min(x, 1, 2)",
        "flow x' = sin(x, 1)",
        "flow x' = linear { x }",
        "input matrix\nflow x' = x + matrix",
        "parameter a\nflow x' in symbolic(x, a) { + }",
    ];
    let texts = after_declarations.map(|lines| format!("state x\ninput valve\n{lines}\n"));
    let messages: Vec<String> = texts.iter().map(String::as_str).chain([""]).map(refusal).collect();
    insta::assert_snapshot!(messages.join("\n\n"));
}

#[test]
fn refuses_what_is_past_a_limit() {
    let term = |term: String| format!("state x\nflow x' in linear {{ {term} }}");
    let many = |count: usize| (0..count).map(|i| format!("u{i}")).collect::<Vec<_>>().join(", ");
    let lags = (0..20).map(|i| format!("u{i}[k-100]")).collect::<Vec<_>>().join(", ");
    for (text, cause) in [
        ("#".repeat(limits::SPEC_BYTES + 1), "a spec may have 1048576"),
        (term("(".repeat(100_000)), "nested more than 64 deep"),
        (term("x+".repeat(20_000) + "x"), "at most 1100 operations"),
        (term("x*".repeat(200) + "x"), "at most 100 operands"),
        (format!("input {}\n{}", many(30), term(format!("poly({}; 9)", many(30)))), "this makes 211915132 terms"),
        (format!("input {}", many(300)), "at most 256 signals"),
        (format!("input {}\noutput y\nflow y in linear {{ {lags} }}", many(20)), "over 1000 variables"),
    ] {
        assert!(refusal(&text).contains(cause), "{cause}");
    }
    parse(&term(format!("{}{}x{}", "-".repeat(20_000), "(".repeat(64), ")".repeat(64))));
}
