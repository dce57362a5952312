model Walls "Two bounces, and a counter that a condition reads"
  Real x(start = 0.1, fixed = true), v(start = 2, fixed = true), load(start = 0, fixed = true);
  Integer hits(start = 0, fixed = true);
equation
  der(x) = v;
  der(v) = 0;
  der(load) = if hits >= 3 then 1 else 0;
  when {x > 1, x < -1} then
    hits = pre(hits) + 1;
    reinit(v, if x > 0 then -0.9*pre(v) else -1.05*pre(v));
  end when;
  annotation(experiment(StopTime = 8, Interval = 0.01, Tolerance = 1e-9));
end Walls;
