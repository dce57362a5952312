model Batch "An enumeration, if-equations, a timer and an output"
  type Phase = enumeration(fill, soak, drain);
  Phase phase(start = Phase.fill, fixed = true);
  Real level(start = 0.5, fixed = true);
  discrete Real since(start = 0, fixed = true);
  output Real spill = max(level - 1.5, 0);
equation
  if phase == Phase.fill then
    der(level) = 0.31 - 0.1*spill;
  elseif phase == Phase.soak then
    der(level) = 0;
  else
    der(level) = -0.4*sqrt(level);
  end if;
  when pre(phase) == Phase.fill and level >= 2.1 then
    phase = Phase.soak;
    since = time;
  elsewhen pre(phase) == Phase.soak and time >= pre(since) + 3.33 then
    phase = Phase.drain;
    since = pre(since);
  elsewhen pre(phase) == Phase.drain and level <= 0.3 then
    phase = Phase.fill;
    since = pre(since);
  end when;
  annotation(experiment(StopTime = 40, Interval = 0.05, Tolerance = 1e-9));
end Batch;
