model Kicks "Conditions that stay true after they have acted, or are true from the start"
  Real x(start = 2, fixed = true), v(start = 0, fixed = true), kicks(start = 0, fixed = true);
equation
  der(x) = v;
  der(v) = -x - 0.1*v;
  der(kicks) = 0;
  when x > 1 then
    reinit(v, pre(v) + 0.3);
    reinit(kicks, pre(kicks) + 1);
  end when;
  when time > 7.77 then
    reinit(x, 0.5*pre(x));
  end when;
  annotation(experiment(StopTime = 30, Interval = 0.05, Tolerance = 1e-9));
end Kicks;
