  block Switching "Takes each edge as soon as it is enabled, and pauses where edges would pile up"
    parameter Integer edges "Number of edges, at least 1";
    parameter Real period "An edge that repeats within a tenth of this begins a pause";
    parameter Real dwell_start = 0;
    constant Real margin = 1e-7 "Relative shift of a threshold that a value may land on exactly";
    input Integer enabled "The first edge whose guard holds, or 0";
    output Integer taken(start = 0, fixed = true) "The edge that is being taken, or 0";
    output Integer resting "The edge that began the current pause, or 0";
    output Real dwell = time - entered "Time since the last edge";
  protected
    parameter Real pause = 0.1*period;
    Integer wanted(start = 0, fixed = true);
    Integer latest(start = 0, fixed = true);
    discrete Real entered;
    discrete Real resumes(start = -1e60, fixed = true);
    discrete Real last[edges](each start = -1e60, each fixed = true) "When each edge was last taken";
  initial equation
    entered = time - dwell_start;
  equation
    resting = if time < resumes then latest else 0;
    wanted = if resting > 0 then 0 else enabled;
    // A round without an edge follows each edge, so that the guards see its reset.
    taken = if initial() or pre(taken) > 0 then 0 else pre(wanted);
    when taken > 0 then
      latest = taken;
      entered = time;
      resumes = if time - max({if i == taken then pre(last[i]) else -1e60 for i in 1:edges}) < pause then time + pause else -1e60;
      last = {if i == taken then time else pre(last[i]) for i in 1:edges};
    end when;
  end Switching;
