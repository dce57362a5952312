  block Switching "Checks the guards once a period, and follows the chain of edges"
    parameter Integer edges "Number of edges, at least 1";
    parameter Real period;
    parameter Boolean at_start "Whether the guards are checked at the start too";
    parameter Real dwell_start = 0;
    input Boolean tick = sample(first + period, period);
    input Real now = time;
    input Integer enabled(start = 0, fixed = true) "The first edge whose guard held at the last check, or 0";
    output Boolean check(start = false, fixed = true) "Asks for a new value of enabled";
    output Integer taken(start = 0, fixed = true) "The edge that is being taken, or 0";
    output Boolean done(start = false, fixed = true) "The chain has ended";
    output Real dwell = now - entered "Time since the last edge";
  protected
    parameter Real first(fixed = false);
    Boolean ticking(start = false, fixed = true) = tick;
    Boolean started(start = false, fixed = true) = not initial();
    Boolean repeated(start = false, fixed = true) "The last edge was taken for the second time in its chain";
    discrete Real entered;
    discrete Real last[edges](each start = -1e60, each fixed = true) "When each edge was last taken";
  initial equation
    first = time;
    entered = now - dwell_start;
  equation
    check = edge(ticking) or at_start and edge(started) or pre(taken) > 0 and not pre(repeated);
    taken = if pre(check) then pre(enabled) else 0;
    done = pre(check) and taken == 0 or pre(taken) > 0 and pre(repeated);
    when taken > 0 then
      entered = now;
      repeated = max({if i == taken then pre(last[i]) else -1e60 for i in 1:edges}) >= now;
      last = {if i == taken then now else pre(last[i]) for i in 1:edges};
    end when;
  end Switching;
