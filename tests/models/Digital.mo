model Digital "A sampled controller that holds its output"
  parameter Real Ts = 0.25;
  Real x(start = 1, fixed = true);
  discrete Real u(start = 0, fixed = true);
  Boolean odd(start = false, fixed = true);
equation
  der(x) = 0.3*x + u + (if odd then 0.2 else 0);
  when sample(0, Ts) then
    u = -1.5*x;
    odd = not pre(odd);
  end when;
  annotation(experiment(StopTime = 5, Interval = 0.01, Tolerance = 1e-9));
end Digital;
