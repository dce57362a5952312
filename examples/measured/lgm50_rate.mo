// A lithium-ion cell: the open-circuit voltage of the charge at its particles' surface, a resistance, an RC branch, and
// the overpotential of Butler and Volmer, which grows as the cell empties.
// Data: rate tests of an LG M50 by Dhammika Widanage, from WDWidanage/Simscape-Battery-Library on GitHub.
model Cell
  parameter Real full(min = 4, max = 4.3) = 4.2 "In V";
  parameter Real slope(min = 0, max = 0.4) = 0.2 "In V/Ah";
  parameter Real bend(min = -0.05, max = 0.05) = 0;
  parameter Real twist(min = -0.02, max = 0.02) = 0;
  parameter Real knee(min = 0.05, max = 1) = 0.3 "The voltage that an empty cell has lost besides";
  parameter Real width(min = 0.05, max = 1) = 0.2 "Of the knee, in Ah";
  parameter Real capacity = 5 "In Ah";
  parameter Real resistance(min = 0.005, max = 0.1) = 0.03;
  parameter Real starved(min = 0.001, max = 1) = 0.05 "The overpotential of an empty cell, in V";
  parameter Real exchange = 0.02 "Its exchange current, in A";
  parameter Real branch(min = 0.001, max = 0.1) = 0.01 "Its resistance";
  parameter Real fast(min = 10, max = 1000) = 100 "Its time constant";
  parameter Real depletion(min = 0.001, max = 0.3) = 0.03 "How far the surface runs ahead of the bulk, in Ah/A";
  parameter Real slow(min = 50, max = 5000) = 500 "The time constant of diffusion";
  discrete input Real I "Positive in charging";
  input Real charge "In Ah. 0 is full";
  output Real V;
  Real rc(start = 0), lead(start = 0), surface, empty;
equation
  fast*der(rc) = branch*I - rc;
  slow*der(lead) = depletion*I - lead;
  surface = charge + lead;
  empty = exp(-(capacity + surface)/width);
  V = full + slope*surface + bend*surface^2 + twist*surface^3 - knee*empty + rc + resistance*I
    + starved*empty*log(I/exchange + sqrt(1 + (I/exchange)^2));
end Cell;
