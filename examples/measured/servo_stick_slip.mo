// A servo under proportional control lifts a pendulum. Its gearbox has dry friction that grows with the load.
// Data: a Dynamixel XL330, from Better Actuator Models (Rhoban/bam on GitHub). Torques are over the inertia.
model Servo
  parameter Real gain(min = 5, max = 300) = 40;
  parameter Real gravity(min = 10, max = 200) = 60;
  parameter Real emf(min = 0.1, max = 30) = 3 "The damping of the motor while it is on";
  parameter Real viscous(min = 0, max = 10) = 0.5;
  parameter Real dry(min = 0.1, max = 20) = 2 "Friction with no load";
  parameter Real driving(min = 0, max = 0.9) = 0.2 "Friction per torque of the motor";
  parameter Real driven(min = 0, max = 0.9) = 0.2 "Friction per torque of the load";
  parameter Real stiction(min = 0, max = 1) = 0.2 "The share by which friction is greater at rest";
  parameter Real creep(min = 0.02, max = 2) = 0.2 "The speed at which that has faded, after Stribeck";
  input Real goal;
  discrete input Real enable;
  Real angle(start = 0), speed(start = 0), motor, torque, friction;
  Integer direction(start = 0) "0 while it sticks";
equation
  motor = enable*(gain*(goal - angle) - emf*speed);
  torque = motor - gravity*sin(angle);
  friction = (dry + abs(driving*motor + driven*gravity*sin(angle)))*(1 + stiction*exp(-abs(speed)/creep));
  der(angle) = speed;
  der(speed) = if direction == 0 then 0 else torque - viscous*speed - direction*friction;
  when pre(direction) == 0 and torque > friction then
    direction = 1;
  elsewhen pre(direction) == 0 and torque < -friction then
    direction = -1;
  elsewhen pre(direction)*speed < 0 then
    direction = 0;
    reinit(speed, 0);
  end when;
end Servo;
