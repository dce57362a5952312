model Oven "An oven under a thermostat. Only the air's temperature is measured"
  parameter Real heating(min = 0.5, max = 10) = 2.5 "The element's power over its heat capacity, in K/s";
  parameter Real release(min = 0.002, max = 0.1) = 0.03 "From the element to the air, in 1/s";
  parameter Real warming(min = 0.0005, max = 0.02) = 0.01 "Of the air by the element, in 1/s";
  parameter Real loss(min = 0.0002, max = 0.01) = 0.0005 "To the room, in 1/s";
  parameter Real high(min = 180, max = 200) = 195 "The thermostat opens";
  parameter Real low(min = 160, max = 179) = 165 "The thermostat closes";
  parameter Real room = 20;
  Real T(start = 20) "The air, in degC";
  Real element(start = 20);
  Boolean on(start = true);
equation
  der(element) = (if on then heating else 0) - release*(element - T);
  der(T) = warming*(element - T) - loss*(T - room);
  when T >= high then
    on = false;
  elsewhen T <= low then
    on = true;
  end when;
end Oven;
