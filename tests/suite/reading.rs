//! Trace files as people and instruments save them.

use std::fmt::Write as _;
use std::io::Write as _;

use modeforge::expr::VarId;
use modeforge::model::{Role, Variables};
use modeforge::trace::{self, Clock, Layout, Purpose, Runs, Table};
use modeforge::{Automaton, Error, Spec, Trace};
use rand::{Rng, SeedableRng};

const X: VarId = VarId(2);
const U: VarId = VarId(3);

fn variables() -> Variables {
    let mut variables = Variables::new("t", "dwell");
    variables.add_signal("x", "x", Role::State);
    variables.add_signal("u", "u", Role::Input { held: false });
    variables
}

fn saved(bytes: impl AsRef<[u8]>) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes.as_ref()).unwrap();
    file
}

fn read(bytes: impl AsRef<[u8]>, layout: &Layout) -> Result<Vec<Trace>, String> {
    trace::read(saved(bytes).path(), layout, &variables()).map_err(|error| match error {
        Error::Trace { line, cause, .. } => format!("{}: {cause}", line.unwrap_or(0)),
        other => other.to_string(),
    })
}

fn one(text: impl AsRef<[u8]>) -> Trace {
    let text = text.as_ref();
    read(text, &Layout::default()).unwrap_or_else(|error| panic!("{error} in {}", text.escape_ascii())).remove(0)
}

fn assert_clean(text: impl AsRef<[u8]>) {
    let trace = one(&text);
    let columns = [trace.time(), trace.column(X), trace.column(U)];
    assert_eq!(columns, [[0.0, 0.5, 1.0], [1.5, -2.25, 1e3], [1.0, 0.0, 1.0]], "{}", text.as_ref().escape_ascii());
}

const CLEAN: &str = "time,x,u\n0,1.5,1\n0.5,-2.25,0\n1,1000,1\n";

#[test]
fn dialects_give_the_clean_result() {
    for separator in [";", "\t", " ", "   ", "|", ", ", " , "] {
        assert_clean(CLEAN.replace(',', separator));
    }
    for separator in [";", "\t", " "] {
        assert_clean(CLEAN.replace(',', separator).replace('.', ","));
    }
    for line_end in ["\r\n", "\r", "\n\n", ",\n", "\n# note\n", "\n,,\n", "\n  \n"] {
        assert_clean(CLEAN.replace('\n', line_end));
    }
    for preamble in
        ["\u{feff}", "Run 7\n\n", "sep=,\n", "Rate,100\nDate,2024-01-02\n", "# ", ",Tank,\n", "a,b,c\n1,2,3\n"]
    {
        assert_clean(format!("{preamble}{CLEAN}"));
    }
    for header in ["time,x,u\ns,m,-", "Time (s), X ,U", "\"time\",\"x\",\"u\"", "time,x,u\n[s],[°C],[1]"] {
        assert_clean(CLEAN.replace("time,x,u", header));
    }
    assert_clean(CLEAN.trim_end());
    assert_clean("note,u,x,time\n\"a,\nb\",True,1.5,0\n5\" pipe,FALSE,\u{2212}2.25,0.5\n,true,\"1,000.0\",1\n");
    assert_clean("Time (s)  x  u\n0 1.5 1\n0.5 -2.25 0\n1 1e3 1\n");
    assert_clean("time,x,u\n0,1.5,1\ntime,x,u\n0.5,-2.25,0\n1,1000,1\n");
}

#[test]
fn encodings_and_gzip_give_the_clean_result() {
    let marked = format!("\u{feff}{CLEAN}");
    assert_clean(marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_clean(marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(CLEAN.as_bytes()).unwrap();
    let packed = packer.finish().unwrap();
    assert_clean(&packed);
    assert!(read(&packed[..packed.len() - 9], &Layout::default()).is_err());

    for (bytes, name) in [
        (&b"I (\xb5A)"[..], "I (µA)"),
        (b"A (m\xb2)", "A (m²)"),
        (b"\xd2\xe5\xec\xef\xe5\xf0\xe0\xf2\xf3\xf0\xe0", "Температура"),
        (b"\x89\xb7\x93\x78\x83\x5a\x83\x93\x83\x54", "温度センサ"),
    ] {
        let table = Table::open(saved([b"time,", bytes, b"\n0,1\n"].concat()).path(), &Layout::default()).unwrap();
        assert_eq!(table.columns(&Layout::default()).unwrap(), ["time", name]);
    }
    let western = saved(b"Zeit;Temp (\xb0C);H\xf6he\n0;1;2\n1;2;3\n");
    let survey = Table::open(western.path(), &Layout::default()).unwrap().survey(&Layout::default()).unwrap();
    assert_eq!(survey.signals, ["Temp (°C)", "Höhe"]);
}

#[test]
fn dates_and_epoch_times_keep_their_nanoseconds() {
    for (first, second) in [
        ("1700000000000000001", "1700000001000000003"),
        ("1700000000.000000001", "1.700000001000000003e9"),
        ("1700000000000.000001", "1700000001000.000003"),
        ("2024-03-31T01:59:59.000000001+01:00", "2024-03-31T03:00:00.000000003+0200"),
        ("2024-01-02 23:59:59", "2024-01-03 00:00:00.000000002"),
        ("31.01.2024 10:00:00", "31.01.2024 10:00:01.000000002"),
        ("1/31/2024 12:59:59 PM", "1/31/2024 1:00:00.000000002 PM"),
        ("2 Jan 2024 10:00:00", "2 Jan 2024 10:00:01.000000002"),
        ("23:59:59.5", "00:00:00.500000002"),
    ] {
        assert_eq!(one(format!("time,x,u\n{first},1,1\n{second},2,1\n")).time(), [0.0, 1.000000002], "{first}");
    }
    assert_eq!(one("Date,Time,x,u\n2024-01-02,10:00:00,1,1\n2024-01-03,10:00:01,1,1\n").time(), [0.0, 86401.0]);
}

#[test]
fn gaps_stay_in_states_and_are_filled_in_inputs() {
    let trace = one("t,x,u\n0,,\n1,NaN,2\n1,5,n/a\n2,#N/A,\n5,6,10\n");
    assert_eq!(trace.column(X).iter().map(|x| x.is_nan()).collect::<Vec<_>>(), [true, true, false, true, false]);
    assert_eq!(trace.column(U), [2.0, 2.0, 2.0, 4.0, 10.0]);
    assert_eq!(trace.notes, ["the input `u` is filled in where it is missing: 3 of 5 rows"]);
}

#[test]
fn faults_are_named_with_their_line() {
    for (text, message) in [
        ("", "0: the file is empty"),
        ("t,x,u\n", "0: the file has no rows of numbers"),
        ("t,xx,u\n0,1,2\n", "1: no column is named `x` (there are `t`, `xx`, `u`); did you mean `xx`?"),
        ("t,x,x,u\n0,1,2,3\n", "1: two columns are named `x`"),
        ("x,u\n0,1\n", "1: no column holds the time"),
        ("t,x,u\n0,oops,2\n1,1,2\n2,1,2\n", "2: `oops` in column `x` is not a number"),
        ("t,x,u\r\n0,1,2\r\n\r\n1,inf,2\r\n", "4: `inf` in column `x` is infinite"),
        ("t,x,u\n0,1,2\n,1,2\n", "3: the row has samples but no time"),
        ("t,x,u\n1,1,2\n0,1,2\n", "3: time runs backwards, from 1 to 0"),
        ("t,x,u\n0,1,2\n1,2\n2,1,2\n", "3: the row has 2 of 3 cells"),
        ("t,x,u\n0,1,2\n1,1,234.5,2\n2,1,2\n", "3: the row has 4 of 3 cells"),
        ("t\tx\tu\n0\t1,234\t2\n", "2: `1,234` in column `x` may have decimals or thousands"),
        ("t,x,u\n01/02/2024,1,2\n", "1: the date `01/02/2024` may have the day or the month first"),
        ("t,x,u\n0,1,\n", "0: the input `u` has no samples"),
        ("t,x,u\n0,1,2\n1,1,2\nTotal,2,4\n", "4: `Total` in column `t` is not a number; to leave out such lines"),
        ("t,x,u\n0,1,2\n\nPaused,by hand\n1,1,2\n", "4: `Paused` in column `t` is not a number"),
    ] {
        let error = read(text, &Layout::default()).unwrap_err();
        assert!(error.starts_with(message), "{text:?}: {error}");
    }
}

#[test]
fn a_second_table_or_a_line_that_was_cut_off_ends_the_rows() {
    for end in ["\nTrack,Length\n1,5\n", "1.5,7"] {
        assert_clean(format!("{CLEAN}{end}"));
        assert!(one(format!("{CLEAN}{end}")).notes[0].starts_with("the rows end at line 4"));
    }
}

#[test]
fn runs_keep_the_row_numbers_of_their_file() {
    let text = "id,t,x,u\na,0,1,0\nb,0,2,0\nb,1,3,0\n\na,1,4,0\n";
    let runs = read(text, &Layout { runs: Some(Runs::By("id".into())), ..Layout::default() }).unwrap();
    let rows: Vec<_> =
        runs.iter().map(|run| (run.run.as_deref(), run.column(X), [0, 1].map(|r| run.file_row(r)))).collect();
    assert_eq!(rows, [(Some("a"), &[1.0, 4.0][..], [0, 3]), (Some("b"), &[2.0, 3.0], [1, 2])]);

    let text = "t,x,u\n0,1,0\n1,2,0\n0,3,0\n";
    let runs = read(text, &Layout { runs: Some(Runs::Restart), ..Layout::default() }).unwrap();
    assert_eq!((runs[1].column(X), runs[1].file_row(0)), (&[3.0][..], 2));
}

#[test]
fn rows_may_be_a_period_apart() {
    let layout = Layout { time: Clock::Every(0.1), ..Layout::default() };
    assert_eq!(read("x,u\n1,1\n2,1\n,\n4,1\n", &layout).unwrap()[0].time(), [0.0, 0.1, 0.2, 0.3]);
}

#[test]
fn a_file_of_many_blocks_keeps_its_rows_and_line_numbers() {
    let rows = 300_000;
    let mut text = String::from("t,x,u,note\r\n");
    (0..rows).for_each(|row| write!(text, "{row},{row}.5,1,\"two\nlines\"\r\n").unwrap());
    assert!(one(&text).column(X).iter().copied().eq((0..rows).map(|row| f64::from(row) + 0.5)));
    let error = read(text + "0,0,0,\n", &Layout::default()).unwrap_err();
    assert!(error.starts_with(&format!("{}: time runs backwards", 2 * rows + 2)), "{error}");
}

#[test]
fn a_trace_from_memory_is_checked() {
    let new = |time: &[f64], x: &[f64]| {
        Trace::new("memory", &variables(), time.to_vec(), [("x", x.to_vec()), ("u", vec![0.0; 2])])
            .map_err(|error| error.to_string())
    };
    assert_eq!(new(&[0.0, 1.0], &[2.0, 3.0]).unwrap().column(X), [2.0, 3.0]);
    assert_eq!(new(&[0.0, 1.0], &[2.0]).unwrap_err(), "memory: `x` has 1 samples for 2 times");
    assert_eq!(
        new(&[1.0, 0.0], &[2.0, 3.0]).unwrap_err(),
        "memory: the time of row 1 is not finite, or runs backwards"
    );
}

#[test]
fn a_model_hides_the_states_that_traces_lack_unless_it_measured_them() {
    let oven = include_str!("../fixtures/oven-v2.json").replacen("\"hidden\": true", "\"column\": \"core\"", 1);
    let imported = Automaton::from_json(&oven, "m.json").unwrap();
    let learned = Automaton::from_json(include_str!("../fixtures/discrete-v1.json"), "m.json").unwrap();
    let measured = |model: &Automaton, text: &str, purpose| -> Result<Vec<VarId>, String> {
        let traces = trace::read_all(&[saved(text).path()], &Layout::default(), &model.variables, purpose);
        let model = traces.and_then(|traces| trace::measured_in(model, &traces, purpose));
        Ok(model.map_err(|error| error.to_string())?.variables.measured())
    };
    assert_eq!(measured(&imported, "t,T,power\n0,1,2\n", Purpose::Checking), Ok(vec![VarId(2)]));
    // The time `t` is not the temperature `T`.
    assert_eq!(measured(&imported, "t,core,power\n0,1,2\n", Purpose::Checking), Ok(vec![VarId(3)]));
    assert_eq!(measured(&imported, "t,power\n0,2\n", Purpose::Scenario), Ok(vec![]));
    assert_eq!(measured(&learned, "t,x,u\n0,1,2\n", Purpose::Scenario), Ok(learned.variables.measured()));
    for (model, text, purpose, cause) in [
        (&imported, "t,power\n0,2\n", Purpose::Checking, ":1: no state or output of the model has a column"),
        (&imported, "t,T\n0,2\n", Purpose::Scenario, ":1: no column is named `power`"),
        (&learned, "t,xx,u\n0,1,2\n", Purpose::Scenario, ":1: no column is named `x` (there are `t`, `xx`, `u`); did"),
        (&learned, "t,x,u\n0,1,2\n", Purpose::Checking, ":1: no column is named `y`"),
    ] {
        let error = measured(model, text, purpose).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
    let table = Table::open(saved("t,Core,power\n0,1,2\n").path(), &Layout::default()).unwrap();
    assert_eq!(table.columns(&Layout::default()).unwrap(), ["t", "Core", "power"]);
    assert_eq!(table.has_columns(&Layout::default(), &["T", "core", "oil"]).unwrap(), [false, true, false]);
}

fn layout(lines: &str) -> Layout {
    Spec::parse(&format!("{lines}\nstate x\nflow x' in matrix"), "spec.phi").unwrap().layout
}

#[test]
fn a_spec_line_settles_each_ambiguous_file() {
    let unmarked: Vec<_> = CLEAN.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let dated = "t,x,u\n01/02/2024 00:00,1.5,1\n02/02/2024 00:00,2,1\n";
    for (text, line, time, x) in [
        (&b"t\tx\tu\n0\t1,500\t1\n1\t2\t1\n"[..], "decimal comma", 1.0, 1.5),
        (b"t\tx\tu\n0\t1,500\t1\n1\t2\t1\n", "decimal point", 1.0, 1500.0),
        (dated.as_bytes(), "dates \"%d/%m/%Y %H:%M\"", 86400.0, 1.5),
        (&unmarked, "encoding \"utf-16le\"", 0.5, 1.5),
        (b"t,x,u\n0,1.5,1\n1,2,1\nTotal,3.5,2\n", "ignore \"Total\"", 1.0, 1.5),
        (b"t,x,u\n0,1.5,1\n1,2,1\n0,3,1\n", "runs restart", 1.0, 1.5),
        (b"run,t,x,u\n1,0,1.5,1\n1,1,2,1\n2,0,3,1\n", "runs by \"run\"", 1.0, 1.5),
    ] {
        let error = read(text, &Layout::default()).unwrap_err();
        assert!(error.contains(&format!("`{line}`")), "{error}");
        let trace = read(text, &layout(line)).unwrap().remove(0);
        assert_eq!((trace.time()[1], trace.column(X)[0]), (time, x), "{line}");
    }
    let long_preamble = format!("{}{CLEAN}", "1,2\n".repeat(300));
    assert_eq!(read(long_preamble, &layout("header 301\nseparator comma")).unwrap()[0].rows(), 3);
    assert_eq!(read(CLEAN, &layout("time time in ms")).unwrap()[0].time(), [0.0, 0.0005, 0.001]);
    assert_eq!(
        read("t,x,u\n45293.25,1,1\n45293.5,1,1\n", &layout("time t in days")).unwrap()[0].time(),
        [0.0, 21600.0]
    );
}

#[test]
fn instruments_need_no_spec() {
    let column = |name: &str| Clock::Column(name.into());
    for (text, time, signals) in [
        ("X,CH1,Start,Increment,\nSequence,Volt,0.5,0.002\n0,7.5,\n1,8.5,\n2,9,\n", Clock::Every(0.002), &["CH1"][..]),
        ("Points,3,,-0.1,4.5,\nUnits,V,,0,4,\n,,,0.1,3,\n,,,0.2,2,\n", column("column4"), &["column5"]),
        ("Frame\tX1\tFlag1\nTracks 1 to 1\n1\t5.5\t \n2\t6\t \n\nTrack\tLength\n1\t2\n", column("Frame"), &["X1"]),
        (",T,t_ms,state\n0,20,0,idle\n1,21,10,busy\n", column("t_ms"), &["T"]),
        ("time,x,time_x\n1700000000,1,1700000000\n1700000001,2,1700000001\n", column("time"), &["x"]),
        ("# t y\n0.0e+00 1.0e+00\n1.0e+00 2.0e+00\n", column("t"), &["y"]),
    ] {
        let (spec, traces) = modeforge::init::assume(&[saved(text).path()]).unwrap();
        let columns: Vec<_> = spec.variables.iter().filter_map(|(_, variable)| variable.column.as_deref()).collect();
        assert_eq!((&spec.layout.time, &columns[..], traces.len()), (&time, signals, 1), "{text}");
    }
}

#[test]
fn a_parquet_file_from_polars_is_read() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/polars.parquet");
    let (spec, traces) = modeforge::init::assume(&[path]).unwrap();
    let column = |name| format!("{:?}", traces[0].column(spec.variables.find(name).unwrap()));
    assert_eq!(traces[0].time(), [0.0, 1.0, 2.0, 3.0]);
    let expected =
        ["[1.5, NaN, 0.25, -2.0]", "[1.0, 0.0, 1.0, 1.0]", "[1.0, 2.0, 2.0, 3.0]", "[1.25, -0.5, 3.0, 4.75]"];
    assert_eq!(["x", "u", "n", "price"].map(column), expected);
    assert!(modeforge::init::assume(&[path; 0]).is_err());
}

#[test]
fn parquet_gives_the_clean_result() {
    use parquet::data_type::{BoolType, DoubleType, Int64Type};
    let schema = "message trace {
        required int64 time (TIMESTAMP(NANOS, true)); optional double x; required boolean u;
    }";
    let schema = parquet::schema::parser::parse_message_type(schema).unwrap().into();
    let mut writer = parquet::file::writer::SerializedFileWriter::new(Vec::new(), schema, Default::default()).unwrap();
    for (time, x, present) in [([1, 2], &[1.5][..], [1, 0]), ([3, 1_000_000_001], &[0.1, 1e300], [1, 1])] {
        let mut group = writer.next_row_group().unwrap();
        let mut write = |fill: &dyn Fn(&mut parquet::file::writer::SerializedColumnWriter) -> usize| {
            let mut column = group.next_column().unwrap().unwrap();
            fill(&mut column);
            column.close().unwrap();
        };
        write(&|column| column.typed::<Int64Type>().write_batch(&time, None, None).unwrap());
        write(&|column| column.typed::<DoubleType>().write_batch(x, Some(&present), None).unwrap());
        write(&|column| column.typed::<BoolType>().write_batch(&[true, false], None, None).unwrap());
        group.close().unwrap();
    }
    let bytes = writer.into_inner().unwrap();
    let trace = one(&bytes);
    assert_eq!((trace.time(), trace.column(U)), (&[0.0, 1e-9, 2e-9, 1.0][..], &[1.0, 0.0, 1.0, 0.0][..]));
    assert_eq!(format!("{:?}", trace.column(X)), "[1.5, NaN, 0.1, 1e300]");
    assert!(read(&bytes[..bytes.len() - 20], &Layout::default()).is_err());
}

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[test]
fn parquet_columns_mean_what_their_types_say() {
    for (name, columns, time) in [
        ("durations", "x", [0.0, 0.5, 1.0]),
        ("polars-durations", "x", [0.0, 0.5, 1.0]),
        ("half-floats", "x", [0.0, 0.5, 1.0]),
        ("numeric-names", "1", [0.0, 0.5, 1.0]),
        ("range-index", "x", [5.0, 15.0, 25.0]),
        ("float-index", "x", [0.0, 0.5, 1.0]),
        ("date-and-time", "x", [0.0, 86400.5, 172801.0]),
    ] {
        let (spec, traces) = modeforge::init::assume(&[saved(fixture(&format!("{name}.parquet"))).path()]).unwrap();
        let read: Vec<_> = spec.variables.iter().filter_map(|(_, variable)| variable.column.as_deref()).collect();
        assert_eq!(
            (&read[..], traces[0].time(), traces[0].column(X)),
            (&[columns][..], &time[..], &[1.5, -2.25, 1e3][..]),
            "{name}"
        );
    }
    let error = read(fixture("brotli.parquet"), &Layout::default()).unwrap_err();
    assert!(error.contains("packed with Brotli, which is not read; save it with"), "{error}");
}

#[test]
fn lines_about_text_do_not_bear_on_parquet() {
    let stated =
        layout("decimal comma\nseparator semicolon\nheader 3\ndates \"%d/%m/%Y %H:%M\"\nencoding \"utf-16le\"");
    let mut variables = Variables::new("t", "dwell");
    variables.add_signal("x", "x", Role::State);
    for name in ["polars.parquet", "half-floats.parquet", "durations.parquet"] {
        let file = saved(fixture(name));
        let [plain, stated] = [&Layout::default(), &stated]
            .map(|layout| format!("{:?}", trace::read(file.path(), layout, &variables).unwrap()));
        assert_eq!(plain, stated);
    }
}

fn times(cells: &[&str], lines: &str) -> Result<Vec<f64>, String> {
    let rows: String = cells.iter().map(|cell| format!("{cell},1,2\n")).collect();
    Ok(read(format!("t,x,u\n{rows}"), &layout(lines))?[0].time().to_vec())
}

#[test]
fn every_field_of_a_pattern_counts() {
    for (pattern, cells, step) in [
        ("%m/%d %H:%M", ["01/01 00:00", "01/02 00:01"], 86460.0),
        ("%m/%d %H:%M", ["12/31 23:59", "01/01 00:01"], 120.0),
        ("%m/%d %H:%M", ["02/28 23:59", "03/01 00:01"], 120.0),
        ("%m/%d %H:%M", ["02/29 23:59", "03/01 00:01"], 120.0),
        ("%b %d %H:%M:%S", ["Mar 31 23:59:59", "Apr 01 00:00:01"], 2.0),
        ("%j %H:%M", ["059 12:00", "061 12:00"], 172800.0),
        ("%a %H:%M", ["Sun 23:00", "Mon 01:00"], 7200.0),
        ("%Y-%m", ["2023-02", "2023-03"], 28.0 * 86400.0),
        ("%H:%M", ["23:59", "00:01"], 120.0),
        ("%s", ["1711828800", "1711829700"], 900.0),
        ("%M:%S", ["00:55", "01:05"], 10.0),
        ("%M:%S%.f", ["59:59.5", "00:00.25"], 0.75),
        ("%F %T %Q", ["2024-03-31 01:45:00 Europe/Berlin", "2024-03-31 03:00:00 Europe/Berlin"], 900.0),
        ("%F %T %Q", ["2024-10-27 02:45:00 Europe/Berlin", "2024-10-27 02:00:00 Europe/Berlin"], 900.0),
    ] {
        assert_eq!(times(&cells, &format!("dates \"{pattern}\"")), Ok(vec![0.0, step]), "{cells:?}");
    }
    assert!(times(&["02/20", "03/05"], "dates \"%m/%d\"").unwrap_err().contains("29 February"));
    assert!(times(&["40:00", "00:00"], "dates \"%M:%S\"").unwrap_err().contains("runs backwards"));
}

#[test]
fn a_change_of_the_clocks_is_named_and_read_in_its_zone() {
    for (day, hours, way, step) in [
        ("10-27", ["02:30", "02:45", "02:00", "02:15"], "back", 900.0),
        ("10-27", ["01:00", "02:00", "02:00", "03:00"], "back", 3600.0),
        ("03-31", ["01:30", "01:45", "03:00", "03:15"], "forward", 900.0),
    ] {
        let cells = hours.map(|hour| format!("2024-{day} {hour}"));
        let cells = cells.each_ref().map(String::as_str);
        let error = times(&cells, "").unwrap_err();
        assert!(error.starts_with(&format!("4: the clocks seem to go {way} an hour")), "{error}");
        assert_eq!(times(&cells, "timezone \"Europe/Berlin\""), Ok(vec![0.0, step, 2.0 * step, 3.0 * step]));
    }
    let hole = |day: &str, lines| {
        times(
            &["01:30", "01:45", "03:00"].map(|hour| format!("2024-{day} {hour}")).each_ref().map(String::as_str),
            lines,
        )
    };
    assert_eq!(
        [hole("03-31", "timezone \"UTC\""), hole("03-28", "")],
        [Ok(vec![0.0, 900.0, 5400.0]), Ok(vec![0.0, 900.0, 5400.0])]
    );
}

#[test]
fn rows_out_of_order_get_their_true_cause() {
    for (cells, cause) in [
        (&["4", "3", "2", "1"][..], "newest first"),
        (&["2024-01-03", "2024-01-02", "2024-01-01"], "newest first"),
        (&["0", "1", "3", "2", "4"], "out of order"),
        (&["0", "1", "2", "0", "1"], "`runs restart`"),
    ] {
        let error = times(cells, "").unwrap_err();
        assert!(error.contains(cause) && error.contains("runs restart") == cause.contains("restart"), "{error}");
    }
}

#[test]
fn a_long_table_is_not_taken_for_a_wide_one() {
    let table = |names: &str, row: &dyn Fn(usize) -> String| {
        (0..600).fold(format!("{names}\n"), |text, k| text + &row(k) + "\n")
    };
    for text in [
        table("time,what,y", &|k| format!("{},{},{k}.5", k / 2, ["room", "outside"][k % 2])),
        table("time,what,y", &|k| format!("{},{},{k}.5", k / 3, k % 3)),
        table("time,tag,value", &|k| format!("{k},{},{k}.5", ["room", "outside"][k % 5 / 4])),
        table("time,tag,value", &|k| format!("{},{},{k}.5", k % 300, ["room", "outside"][k / 300])),
    ] {
        let error = modeforge::init::assume(&[saved(&text).path()]).unwrap_err().to_string();
        assert!(error.contains("this is a long table"), "{error}");
    }
    let events = table("time,on,y", &|k| format!("{},{},{k}.5", k / 2, k.div_ceil(2) % 2));
    assert_eq!(modeforge::init::assume(&[saved(events).path()]).unwrap().1[0].rows(), 600);
}

#[test]
fn words_and_foreign_files_get_advice() {
    for (bytes, advice) in [
        (&b"t,x,u\n0,1,idle\n1,2,heating\n"[..], "the column holds words"),
        (b"MATLAB 5.0 MAT-file, Platform: posix\0\x01IM", "MATLAB `.mat` file"),
    ] {
        let error = read(bytes, &Layout::default()).unwrap_err();
        assert!(error.contains(advice), "{error}");
    }
}

#[test]
fn a_name_that_looks_like_a_formula_is_written_as_text_and_read_back() {
    let folder = crate::commands::Folder::new();
    folder.write("model.json", include_str!("../fixtures/model-v1.json").replace("Height (m)", "=1+1"));
    folder.write("scenario.csv", "t,'=1+1,thrust\n-1,,0\n0,,0\n");
    let run = folder.output("simulate model.json --scenario scenario.csv");
    assert!(run.starts_with("t,'=1+1,mode\n-1,"), "{run}");
}

#[test]
fn damaged_files_give_a_sound_trace_or_an_error() {
    let seeds =
        [CLEAN, "Title\n\nid;Date;time;x;u\n;;s;m;-\n\"a\";31.01.2024;10:00:00;1,5;on\nb;31.01.2024;10:00:01;;0\n"];
    let pieces =
        ["\"", ",", ";", "\n", "\r", " ", "\t", "#", "e99", "-", ".", ":", "\0", "é", "x", "17000000000000", ""];
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    for round in 0..3000 {
        let mut bytes = seeds[round % 2].as_bytes().to_vec();
        for _ in 0..random.random_range(1..6) {
            let at = random.random_range(0..=bytes.len());
            let end = (at + random.random_range(0..4)).min(bytes.len());
            bytes.splice(at..end, pieces[random.random_range(0..pieces.len())].bytes());
        }
        for trace in read(&bytes, &Layout::default()).unwrap_or_default() {
            assert!(
                trace.time().is_sorted() && trace.column(U).iter().all(|u| u.is_finite()),
                "{}",
                bytes.escape_ascii()
            );
            assert_eq!(trace.column(X).len(), trace.rows());
        }
        if let Ok(draft) = modeforge::init::draft(saved(&bytes).path(), &[]) {
            Spec::parse(&draft.spec, "draft").unwrap_or_else(|error| panic!("{error} for {}", bytes.escape_ascii()));
        }
    }
}
