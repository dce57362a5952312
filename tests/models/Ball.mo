model Ball "A condition that is true for an instant"
  parameter Real e = 0.83;
  parameter Real g = 9.81;
  Real h(start = 1.5, fixed = true);
  Real v(start = 0, fixed = true);
equation
  der(h) = v;
  der(v) = -g;
  when h <= 0 then
    reinit(v, -e*pre(v));
  end when;
  annotation(experiment(StopTime = 3.5, Interval = 0.005, Tolerance = 1e-9));
end Ball;
