// An office building with electric heaters: its air, its heaters and its walls each store heat.
// Data: the FlexHouse experiment of Bacher and Madsen (ctsm.info), from Nilavro/BSSPy on GitHub.
model FlexHouse
  constant Real hour = 3600;
  parameter Real air(min = 0.1, max = 20) = 2 "Heat capacity, in kWh/K";
  parameter Real walls(min = 0.5, max = 100) = 5 "Heat capacity, in kWh/K";
  parameter Real inwards(min = 0.1, max = 10) = 1 "From the air to the walls, in kW/K";
  parameter Real outwards(min = 0.02, max = 2) = 0.3 "From the walls to the outside, in kW/K";
  parameter Real windows(min = 0.5, max = 50) = 5 "The area that lets the sun in, in m2";
  parameter Real lag(min = 30, max = 5000) = 600 "Of the heaters, in s";
  discrete input Real heat "In kW";
  input Real outside, sun;
  Real T(start = 20) "The air";
  Real wall(start = 18), given(start = 2);
equation
  lag*der(given) = heat - given;
  hour*air*der(T) = given + windows*sun - inwards*(T - wall);
  hour*walls*der(wall) = inwards*(T - wall) - outwards*(wall - outside);
end FlexHouse;
