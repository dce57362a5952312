within;
model Room "elsewhen, an equation that must be solved, and a start time"
  type Temperature = Real(unit = "degC");
  parameter Real C = 4200 "Heat capacity";
  parameter Real G = 30, P = 2*G*11;
  parameter Temperature outside = 7, low = 19.2, high = 21.4;
  Temperature T;
  Real loss;
  Boolean on(start = true, fixed = true);
initial equation
  T = low - 3;
equation
  C*der(T) = (if on then P else 0) - loss;
  loss = G*(T - outside);
  when T > high then
    on = false;
  elsewhen T < low then
    on = true;
  end when;
  annotation(experiment(StartTime = 100, StopTime = 500, Interval = 0.5, Tolerance = 1e-9));
end Room;
