{% macro declare(variable) %}
  {{ variable.kind }} {{ variable.name }}
{%- if variable.attributes %}({{ variable.attributes | join(", ") }}){% endif %}
{%- if variable.binding %} = {{ variable.binding }}{% endif %}
{%- if variable.description %} {{ variable.description }}{% endif %}
{%- if variable.notes %} annotation(__modeforge({{ variable.notes | join(", ") }})){% endif %};
{%- endmacro %}
{% macro write(statement, indent) %}
{{ indent }}{{ statement.opening }}
{%- for condition, value in statement.choice.cases %}

{{ indent }}  {{ "if" if loop.first else "elseif" }} {{ condition }} then {{ value }}
{%- endfor %}
{%- if statement.choice.cases %}

{{ indent }}  else {% elif not statement.choice.cases %} {% endif %}{{ statement.choice.otherwise }}{{ statement.closing }};
{%- endmacro %}
model {{ name }} "Hybrid automaton, written by modeforge"
{% for name, literals in enumerations %}
  type {{ name }} = enumeration({{ literals | join(", ") }});
{% endfor %}

{% for variable in parameters %}
{{ declare(variable) }}
{% endfor %}

{% for variable in public %}
{{ declare(variable) }}
{% endfor %}
protected
{% for variable in protected %}
{{ declare(variable) }}
{% endfor %}

  // How edges are taken. It is the same in each model of this timing, and is not meant to be edited.
{% include "switching" %}
{% if bench %}

{% include "scenario" %}
{% endif %}
equation
{% for statement in equations %}
{{ write(statement, "  ") }}
{% endfor %}
{% for branches in whens %}
{% for branch in branches %}
  {{ "when" if loop.first else "elsewhen" }} {{ branch.condition }} then
{% for statement in branch.body %}
{{ write(statement, "    ") }}
{% endfor %}
{% endfor %}
  end when;
{% endfor %}
  annotation(
    experiment(StartTime = {{ start }}, StopTime = {{ stop }}, Interval = {{ interval }}, Tolerance = 1e-9),
    __OpenModelica_simulationFlags(maxStepSize = "{{ interval }}", mei = "{{ rounds }}"),
    __modeforge(layout = {{ layout }}));
end {{ name }};
