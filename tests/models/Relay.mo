model Relay "Memory without a when, and a flow with cases"
  Real x(start = 0.2, fixed = true), y(start = 0, fixed = true);
  Boolean rising(start = true, fixed = true);
equation
  rising = x < -1 or pre(rising) and x < 1.03;
  der(x) = if rising then 0.7 else -1.1;
  der(y) = if x > 0.5 then 1 else if x < -0.5 then -1 else -y;
  annotation(experiment(StopTime = 15, Interval = 0.02, Tolerance = 1e-9));
end Relay;
