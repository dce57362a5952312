  block Scenario "The scenario, piece by piece"
    function lookup
      input Integer index;
      output Real piece[{{ bench.width }}];
    protected
      // A piece is: when it ends, when it begins, whether guards are checked then, and a cubic for each input.
      constant Real table[{{ bench.pieces | length }}, {{ bench.width }}] = {
{% for piece in bench.pieces %}
        {{ "{" }}{{ piece }}{{ "}" }}{{ "" if loop.last else "," }}
{% endfor %}
      };
    algorithm
      piece := table[index, :];
      annotation(Inline = false);
    end lookup;

    output Boolean tick = advance and piece[3] > 0.5;
    output Real now = piece[2];
{% for signal in bench.inputs %}
    output Real input{{ loop.index }} = piece[{{ signal.first }}]
{%- if signal.smooth %} + elapsed*(piece[{{ signal.first + 1 }}] + elapsed*(piece[{{ signal.first + 2 }}] + elapsed*piece[{{ signal.first + 3 }}])){% endif %};
{% endfor %}
  protected
    Integer index(start = 1, fixed = true);
    Boolean advance(start = false, fixed = true);
    discrete Real piece[{{ bench.width }}];
    Real elapsed = time - piece[2];
  initial equation
    piece = lookup(1);
  equation
    advance = not initial() and not pre(advance) and time >= pre(piece[1]);
    when advance then
      index = pre(index) + 1;
      piece = lookup(index);
    end when;
  end Scenario;
