model RestingBall "A vector of conditions, edge(), and variables that nothing reads"
  parameter Real e = 0.6, g = 9.81;
  Real h(start = 1, fixed = true), v(start = 0, fixed = true), rebound(start = 0, fixed = true);
  Boolean flying(start = true, fixed = true), impact;
  Integer bounces(start = 0, fixed = true);
equation
  impact = h <= 0;
  der(h) = v;
  der(v) = if flying then -g else 0;
  when {h <= 0 and v <= 0, impact} then
    rebound = if edge(impact) then -e*pre(v) else 0;
    flying = rebound > 0;
    bounces = pre(bounces) + 1;
    reinit(v, rebound);
  end when;
  annotation(experiment(StopTime = 3, Interval = 0.005, Tolerance = 1e-9));
end RestingBall;
