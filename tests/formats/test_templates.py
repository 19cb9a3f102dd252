import json
import random
import re
import tarfile
from pathlib import Path

import jinja2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from modelvet_hub.formats.budget import Budget, OverBudget
from modelvet_hub.formats.templates.check import MAX_TEMPLATE_BYTES, Template, check_templates
from modelvet_hub.formats.templates.flow import Flow
from modelvet_hub.formats.templates.risk import Risk
from modelvet_hub.formats.templates.syntax import parse
from testkit.corpus import corpus_folder
from testkit.inspecting import across, inspect, requests, rules
from testkit.models import gguf

# None of these calls anything: each only looks an attribute up.
ESCAPES = [
    "{{ x.__class__ }}",
    "{{ self._TemplateReference__context }}",
    "{{ x['__class__'] }}",
    r"{{ x['\x5f\x5fclass\x5f\x5f'] }}",
    r"{{ x['\137\u005fclass\N{LOW LINE}_'] }}",
    "{{ x['_' '_class__'] }}",
    "{{ x['_' ~ '_class__'] }}",
    "{{ x['_' + '_class__'] }}",
    "{{ x['_' * 2 ~ 'class' ~ '_' * 2] }}",
    "{{ x[2 * '_' + 'class__'] }}",
    "{{ x[['_', '_class', '__']|join] }}",
    "{{ x[['', '', 'class', '', '']|join('_')] }}",
    "{{ x['_'.join(['', '', 'class', '', ''])] }}",
    "{{ x[dict(__cl=1, ass__=1)|join] }}",
    "{{ x['__ssalc__'|reverse] }}",
    "{{ x['x__class__'[1:]] }}",
    "{{ x['x__ssalc__x'[::-1][1:-1]] }}",
    "{{ x['a_b'[1] ~ 'a_b'[1] ~ 'class__'] }}",
    "{{ x['XXclassXX'|replace('X', '_')] }}",
    "{{ x['XXclassXX'.replace('X', '_')] }}",
    "{{ x['XXclassXX'|replace(old='X', new='_')] }}",
    "{{ x['XXclassXX'|replace(new='_', old='X')] }}",
    "{{ x[' __CLASS__'|lower|trim] }}",
    "{{ x['a __class__'.split()[1]] }}",
    "{{ x['a:__class__'.partition(':')[2]] }}",
    "{{ x['%s%sclass__' % ('_', '_')] }}",
    "{{ x['%c%cclass%c%c' % (95, 95, 95, 95)] }}",
    "{{ x['%c'|format(95) * 2 ~ 'class'] }}",
    "{{ x['{:c}{:c}class'.format(95, 95)] }}",
    "{{ x['{0}{0}class{0}{0}'.format('_')] }}",
    "{{ x[(95).to_bytes(1, 'big').decode() * 2 ~ 'class'] }}",
    "{{ x[(lipsum|string|list)[18] * 2 ~ 'class'] }}",
    "{{ x[(()|select|string)[24] * 2 ~ 'class'] }}",
    "{{ x[(messages|select|string)[24] * 2 ~ 'class'] }}",
    "{{ x[undefined ~ '__class__'] }}",
    "{{ x[undefined ~ '_' ~ undefined ~ '_class__'] }}",
    "{{ x[undefined|default('__class__')] }}",
    "{{ x[message.get('absent', '__class__')] }}",
    "{{ x[undefined or '__class__'] }}",
    "{{ x['role' if y else '__class__'] }}",
    "{{ x[{'a': '__class__'}.a] }}",
    "{{ x[[['__class__']][0][0]] }}",
    "{{ x[['a', '__class__']|last] }}",
    "{{ x[['__CLASS__']|map('lower')|first] }}",
    "{% set a = '__cl' %}{% set b = a ~ 'ass__' %}{{ x[b] }}",
    "{% set a = '_' %}{% set a = a ~ a ~ 'class' ~ a ~ a %}{{ x[a] }}",
    "{% set a, b = 'role', '__class__' %}{{ x[b] }}",
    "{% set a %}__class__{% endset %}{{ x[a] }}",
    "{% set a | reverse %}__ssalc__{% endset %}{{ x[a] }}",
    "{% set a | replace('X', '_') %}XXclassXX{% endset %}{{ x[a] }}",
    "{% set a %}{% if true %}__class__{% endif %}{% endset %}{{ x[a] }}",
    "{% set a %}{% filter reverse %}__cod_a{% endfilter %}{% endset %}{{ x[a[1:]] }}",
    "{{ 'x{0.__class__}'.partition('x')[2].format(x) }}",
    "{% with a = '__class__' %}{{ x[a] }}{% endwith %}",
    "{% for a in ['role', '__class__'] %}{{ x[a] }}{% endfor %}",
    "{% for k, v in {'a': '__class__'}.items() %}{{ x[v] }}{% endfor %}",
    "{% for i in [1] %}{{ x[loop.cycle('__class__')] }}{% endfor %}",
    "{% set n = namespace(a='__class__') %}{{ x[n.a] }}",
    "{% set n = namespace(a='__class__') %}{{ x[n|attr('a')] }}",
    "{% set n = namespace({'a': '__class__'}) %}{{ x[n.a] }}",
    "{% set n = namespace() %}{% for i in y %}{{ x[n.a] }}{% set n.a = '__doc__' %}{% endfor %}",
    "{% set l = [] %}{% set _ = l.append('__class__') %}{{ x[l[0]] }}",
    "{% set r = 'XXclassXX'.replace %}{{ x[r('X', '_')] }}",
    "{% macro get(o, k) %}{{ o[k] }}{% endmacro %}{{ get(x, '__class__') }}",
    "{% macro get(o, k) %}{{ o[k] }}{% endmacro %}{{ get(x, k='__class__') }}",
    "{% macro get(o, k) %}{{ o[k] }}{% endmacro %}{{ get(*[x, '__class__']) }}",
    "{% macro get(o, k) %}{{ o[k] }}{% endmacro %}{% set f = get %}{{ f(x, '__class__') }}",
    "{% macro get(k='__class__') %}{{ x[k] }}{% endmacro %}",
    "{% macro get() %}{{ x[varargs[0]] }}{% endmacro %}{{ get('__class__') }}",
    "{% macro name() %}__class__{% endmacro %}{{ x[name()] }}",
    "{% macro m() %}{{ caller('__doc__') }}{% endmacro %}{% call(k) m() %}{{ x[k] }}{% endcall %}",
    "{{ x|attr('__class__') }}",
    "{{ x|attr(name='__class__') }}",
    "{{ x|attr(*['__class__']) }}",
    "{{ x|attr(messages[0].content) }}",
    "{{ lipsum[messages[0].content] }}",
    "{% filter attr('__class__') %}{% endfilter %}",
    "{{ x|map(attribute='__class__') }}",
    "{{ x|map(attribute='role.__class__') }}",
    "{{ x|map(**{'attribute': '__class__'}) }}",
    "{{ x|map('attr', '__class__') }}",
    "{{ x|map('at' ~ 'tr', '__class__') }}",
    "{{ x|selectattr('__class__') }}",
    "{{ x|groupby('__class__') }}",
    "{{ x|join(',', '__class__') }}",
    "{{ x|sort(attribute='role,__class__') }}",
    "{{ x|sum(attribute='__class__') }}",
    "{{ '{0.__class__}'.format(x) }}",
    "{{ '{0[__class__]}'.format(x) }}",
    "{{ '{0:{1.__class__}}'.format(x, x) }}",
    "{{ '{a.__class__}'.format_map({'a': x}) }}",
    "{{ ('{0._' ~ '_class__}')['format'](x) }}",
    "{{ ('{0.__class__}'|attr('format'))(x) }}",
    "{% set f = '{0.__class__}'.format %}{{ f(x) }}",
    "{{ (x|map('trim')).gi_frame.f_builtins }}",
    "{% if false %}{{ x.__class__ }}{% endif %}",
    "{% generation %}{{ x.__class__ }}{% endgeneration %}",
    "{% include 'other' %}",
    "{% import 'other' as other %}",
    "{% from 'other' import thing %}",
    "{% extends 'other' %}",
    "{% for k in ['__class__', 'a'] %}{{ x[loop.previtem] }}{% endfor %}",
    "{% for k in ['a', '__class__'] %}{% set l = loop %}{{ x[l['nextitem']] }}{% endfor %}",
    "{% for k in ['a'] recursive %}{{ x[k] }}{{ loop(['__class__']) }}{% endfor %}",
    "{% for k in ['a'] recursive %}{{ x[k] }}{{ loop(iterable=['__class__']) }}{% endfor %}",
    "{% for k in y recursive %}{% set f = loop %}{{ x[k] }}{{ f(['__class__']) }}{% endfor %}",
    "{% for k in y recursive %}__class__{% set unused = x[loop([])] %}{% endfor %}",
    "{% for pair in {'a': '__class__'}.items() %}{{ x[pair|last] }}{% endfor %}",
    "{{ x[[['x_x_class_x_']][0][0]|replace('x', '')] }}",
    "{{ x[[['XXclassXX']][0][0]|replace('X', '_')] }}",
    "{{ x[['XXclassXX']|map('replace', 'X', '_')|first] }}",
    "{{ x[['gi_', 'frame']|map('lower')|join] }}",
    "{{ x[[{'a': '__class__'}]|map(attribute='a')|first] }}",
    "{{ x[y|map(attribute='a', default='__class__')|first] }}",
    "{{ x['{0[1]}{0[1]}class'.format('a_')] }}",
    "{% set cut = 'x__class__'.lstrip %}{{ x[cut('x')] }}",
    "{% set n = namespace() %}{% for c in 'a_' %}{% set n.s = n.s ~ c %}{% endfor %}{{ x[n.s] }}",
    "{{ ('" + "word " * 4000 + "{0._private}').strip().format(x) }}",
    "{{ x[dict(['a __class__'.split()]).a] }}",
    "{% set d = {'a': '__class__'} %}{% set get = d.get %}{{ x[get('a')] }}",
    # An underscore name that is not the template's own key, or is made from one.
    "{{ x._private }}",
    "{% set d = dict(_order=1) %}{{ x['_private'] }}",
    "{% set d = other(_order=1) %}{{ x|map(attribute='_order') }}",
    "{% set d = {'a': '_order'} %}{{ x|attr('_order') }}",
    "{% set d = dict(__class__=1) %}{{ x.__class__ }}",
    "{% set d = dict(_Namespace__attrs=1) %}{{ x._Namespace__attrs }}",
    "{% set d = dict(_class_=1) %}{{ x['_' ~ '_class_' ~ '_'] }}",
    "{% set d = dict(_class_=1) %}{{ x['_' * 2 ~ 'class' ~ '_' * 2] }}",
    "{% set d = dict(_funcs=1) %}{{ x['_funcs'[:-1]] }}",
    "{% set d = dict(_funcs=1) %}{{ x['_funcs'|reject('eq', 's')|join] }}",
    "{% set d = dict(_FUNC=1) %}{{ x['_FUNC'|lower] }}",
    "{% set d = dict(_order=1) %}{{ x|sort(attribute='_order.__class__') }}",
    "{% set n = namespace(_name='__class__') %}{{ x[n['_name']] }}",
    "{% set name = '_private' %}{{ x[name] }}",
    "{% for m in messages %}{{ m._private }}{% endfor %}",
    "{% for m in messages %}{{ loop['_iterable'] }}{% endfor %}",
    "{{ x[nothing ~ '_iter' ~ 'able'] }}",
    "{{ x['gi' ~ nothing ~ '_frame'] }}",
    # The publisher chooses the text of every special token.
    "{{ x[bos_token] }}",
    "{{ x[bos_token[1:] ~ eos_token] }}",
    "{{ x[additional_special_tokens[0]] }}",
    "{{ x|map(attribute=image_token) }}",
    "{{ pad_token.format(x) }}",
    "{% macro m() %}{% if 0 %}{% set bos_token = 1 %}{% endif %}{{ x[bos_token] }}{% endmacro %}",
    # A name that travels under another name.
    "{% set l = [] %}{% set a = l %}{% do a.append('__class__') %}{{ x[l[0]] }}",
    "{% set l = [] %}{% set add = l.append %}{% do add('__class__') %}{{ x[l[0]] }}",
    "{% set l = [] %}{% do l['app' ~ 'end']('__class__') %}{{ x[l[0]] }}",
    "{% set l = [] %}{% do {'split': l.append}.split('__class__') %}{{ x[l[0]] }}",
    "{% set l = [] %}{% do l.extend('a_b') %}{{ x[l[1] * 2] }}",
    "{% do messages[0].update(k='__class__') %}{{ x[messages[0].k] }}",
    "{% macro m(k) %}{{ x[k] }}{% endmacro %}{{ {'split': m}.split('__class__') }}",
    "{% macro __class__() %}{% endmacro %}{{ x[__class__.name] }}",
    "{% macro m() %}{{ x[kwargs|first] }}{% endmacro %}{{ m(__class__=1) }}",
    "{% macro m(f) %}{% macro f(k) %}{{ x[k] }}{% endmacro %}{{ f('__class__') }}{% endmacro %}",
    "{% if 0 %}{% macro dict() %}{% endmacro %}{% endif %}{{ x[dict(a='__class__').a] }}",
    "{% set name = '__class__' %}{% macro m() %}{{ x[name] }}{% set name = 1 %}{% endmacro %}",
    "{{ x[dict.get({'a': '__class__'}, 'a')] }}",
    "{{ x[cycler('__class__').current] }}",
    "{{ x['no number'|int('__class__')] }}",
    "{{ x|map(\uff41ttribute='__class__') }}",
    "{{ '{0.__class__}'[['format'][0]](x) }}",
    "{% set d = dict(_frame=1) %}{% set end = '_frame' %}{{ x['gi' ~ end] }}",
    "{{ '{{{0.__class__}}}'.format(x) }}",
    "{{ '{0[}].__class__}'.format({'}': x}) }}",
    "{{ '{0.__class__}{'.format(x) }}",
    # Underscores that no constant shows.
    "{{ x[(raise_exception|string)[15] * 2] }}",
    "{{ x[({}.items() ~ '')[4] * 2] }}",
    "{{ x[(''.format_map|string)[23] * 2] }}",
    "{{ x[(namespace(a_b=1)|string)[14] * 2] }}",
    "{{ x['&#95;'|striptags * 2] }}",
    "{{ x[((' '|urlencode)[0] ~ 'c') % 95 * 2] }}",
    "{{ x[strftime_now('%Z_%Z_class_%Z_')] }}",
    "{{ x[messages[0].role.translate({117: 95})] }}",
]

ORDINARY = [
    "",
    "Write a class with an __init__ method. {{ message.content }}",
    "{{ 'def __init__(self): return self.__class__' }}",
    "{# x.__class__ #}{% raw %}{{ x.__class__ }}{% include 'a' %}{% endraw %}",
    "{% if '__init__' in message['content'] %}{{ messages[loop.index0 - 1] }}{% endif %}",
    "{% set hint = '__init__' %}{{ hint }}{{ message[key] }}",
    "{{ message['tool_calls'][0].function.arguments }}",
    "{{ message['tool_' ~ 'calls'] }}{{ tokens[role ~ '_start'] }}{{ x['tool_' + kind] }}",
    "{{ tools[name.replace('-', '_')] }}{{ tools[name.split('__')[0]] }}",
    "{{ tools[call.get('tool_name')] }}{{ names[message.role|lower] }}",
    "{% for key in ['tool_calls', 'content']|sort %}{{ message[key] }}{% endfor %}",
    "{% for key, value in tool|items %}{{ tool[key] }}{% endfor %}",
    "{% set _ = seen.append(1) %}{% set _args = 1 %}{% for _ in x %}{{ _args }}{% endfor %}",
    "{% set n = namespace(i=0) %}{% set n.i = n.i + 1 %}{{ messages[n.i % 2] }}",
    "{{ messages|selectattr('role', 'equalto', '__system__')|map(attribute='tool_calls')|list }}",
    "{{ names|join('_') }}{{ names|map('replace', '-', '_')|join }}{{ message|attr('role') }}",
    "{{ '<{}> {name} __init__'.format(role, name='__init__') }}{{ parameter.format }}",
    "{{ '{{0.__class__}}'.format(1) }}{{ '{0.__class__}' }}{{ '%s __init__' % role }}",
    "{{ '<|turn_start{}|>'.format(suffix) }}{{ message.get('_meta') }}",
    "{% for m in messages %}{% generation %}{{ m }}{% endgeneration %}{% break %}{% endfor %}",
    "{%- for m in messages %}{% continue %}{% do seen.append(m) %}{% endfor -%}",
    "{{ strftime_now('%d %b %Y') }}{{ raise_exception('no') }}{{ x|not_a_known_filter }}",
    "{% set l = l + [dict(b, _order=1)] %}{{ l|sort(attribute='_order') }}",
    "{% set d = {'_rank': 1} %}{{ d._rank }}{{ d['_rank'] }}{{ '{0[_rank]}'.format(d) }}",
    "{% set d = {'_id': 1} %}{% set key = '_id' %}{{ d[key] }}{{ l|groupby('meta._id') }}",
    "{% set n = namespace(l=[]) %}{% for m in n.l %}{{ tokens[m.get('task')] }}"
    "{% set n.l = n.l + [dict(m, _order=1, text='<a_b>' ~ m.text)] %}{% endfor %}",
    "{% set n = namespace(_seen=0) %}{{ n._seen }}{{ n|attr('_seen') }}",
    "{% set n = namespace() %}{% set n._last_role = m.role %}{{ names[n._last_role] }}",
    "{% set c = m.content %}{% for k in c %}{{ c[k] }}{% endfor %}{% set c = '<tool_use>' + c %}",
    "{% for k in c %}{{ c[k|lower] }}{% endfor %}{% set c = '<a_b>' ~ c.split('</think>')[-1] %}",
    "{% set a = call.arguments or 'no_args' %}{% for k in a %}{{ a[k] }}{% endfor %}",
    "{% for k, v in a.items() %}{{ a[k] }}{% endfor %}{% set a = ('<a_b>' ~ a)|tojson %}",
    "{% set pad = '<|image_pad|>' %}{{ names[pad[i]] }}",
    "{% for k in ['tool_calls', 'content']|map('lower') %}{{ m[k] }}{{ m[k ~ '_id'] }}{% endfor %}",
    "{% for k in tools|map(attribute='function_name') %}{{ m[k ~ '_id'] }}{% endfor %}",
    "{% for k, v in [('tool_call', 'a')] %}{{ m[k ~ '_id'] }}{% endfor %}",
    "{% for k in ['tool_calls', 'content'] %}{{ m[loop.previtem] }}{% endfor %}",
    "{% for k in y recursive %}{{ y[k] }}{{ y[loop.index0] }}{{ loop(['sub_items']) }}{% endfor %}",
    "{% set l = [{'role': 'system', 'content': 'Use <tool_call>'}] + l %}"
    "{% for m in l %}{{ names[m.role] }}{{ ends[m.role ~ '_end'] }}{% endfor %}",
    "{{ doc['_id'] }}{{ hit._source.title }}{{ hits|sort(attribute='_score') }}",
    "{% for doc in documents %}{{ doc['_page'] }}{% endfor %}{{ messages[0]['_hidden'] }}",
    "{{ bos_token ~ m.content ~ eos_token }}{{ m.content.split(eos_token)[0] }}{{ m[key] }}",
    "{% set n = namespace(i=0, text=bos_token) %}{{ messages[n.i] }}{{ efforts[effort] }}",
    "{% set comma = joiner(', ') %}{% set row = cycler('a', 'b') %}{{ comma() }}{{ row.next() }}",
    "{% set out = [] %}{% do out.append(eos_token) %}{% for k in m %}{{ m[k] }}{% endfor %}",
    "{% macro a_b(k) %}{{ m[k] }}{% endmacro %}{% for f in [a_b] %}{{ f('role') }}{% endfor %}",
    "{{ marks[role + '_token'] }}{{ marks['<' ~ role ~ '_name'] }}",
    "{{ days[strftime_now('%A')] }}",
]

# The rule rates text and never computes it, so it cannot tell these from 'XXclassXX'|replace(...).
HARMLESS_BUT_REFUSED = [
    "{% for k in ['tool-calls']|map('replace', '-', '_')|list %}{{ m[k] }}{% endfor %}",
    "{% for m in [{'role': 'system'}] + l %}{{ names[m.role|replace('-', '_')] }}{% endfor %}",
]


def check_template(text, where):
    return list(check_templates([Template.of_text(where, text)]))


def found(text):
    return [finding.rule for finding in check_template(text, "a test")]


@pytest.mark.parametrize("text", ESCAPES + HARMLESS_BUT_REFUSED)
def test_escape_is_found(text):
    assert found(text) == ["template.code"]


@pytest.mark.parametrize("text", ORDINARY)
def test_look_alike_passes(text):
    assert found(text) == []


@pytest.mark.parametrize("sentences", [70, 7000])
@pytest.mark.parametrize("step", [".strip()", "|trim|upper", " ~ date", ".lstrip().rstrip()"])
def test_a_long_prompt_can_be_formatted(sentences, step):
    prompt = "You are {name}. Use <tool_call>." + " Be kind." * sentences
    assert found(f"{{{{ ('{prompt}'{step}).format(name='x') }}}}") == []


@pytest.mark.parametrize(
    "source",
    [
        "[['a_']][0][0][1]",
        "[[[['a_']]]]|first|first|first|first|last",
        "{'a': {'b': 'a_'}}.a.b[1]",
        "dict({'a': 'a_'}).a[1]",
        "(['a_'] + y)[0][1]",
        "['a_']|map('last')|first",
        "['a_']|map(attribute='1')|first",
        "(y ~ 'a_')[-1]",
        "('a_'|list + ['b'])[1]",
        "dict([('a', 'a_')]).a[1]",
        "{y: 'a_'}.get('a')[1]",
        "dict(**{'a': 'a_'})['a'][1]",
        f"{[f'a_{n}' for n in range(100)]}[0][1]",
        f"('{'a' * 20_000}_' ~ y)[-1]",
    ],
    ids=lambda source: source[:40],
)
@pytest.mark.parametrize("name", ["u ~ u ~ 'class' ~ u ~ u", "u * 2", "([u] * 2)|join"])
def test_an_underscore_taken_from_a_constant(source, name):
    assert found(f"{{% set u = {source} %}}{{{{ x[{name}] }}}}") == ["template.code"]


def test_an_underscore_unpacked_from_a_constant():
    assert found("{% set a, u = 'a_' %}{{ x[u ~ u ~ 'class'] }}") == ["template.code"]


@pytest.mark.parametrize(
    "name",
    [
        *("_iterable", "_recurse", "_environment", "_func", "_body_stream", "_context"),
        *("_undefined_obj", "_fail_with_undefined_error", "_compile", "_debug_info", "_asdict"),
    ],
)
def test_storing_a_key_does_not_open_an_attribute_of_jinja(name):
    assert found(f"{{% set d = dict({name}=1) %}}{{{{ x.{name} }}}}") == ["template.code"]


def relay(length, name):
    """Macros that hand a name back up the page, against the order in which it is read."""
    macros = (
        f"{{% macro m{n + 1}(a{n + 1}) %}}{{{{ m{n}(a{n + 1}) }}}}{{% endmacro %}}"
        for n in range(length)
    )
    first = "{% macro m0(a0) %}{{ x[a0] }}{% endmacro %}"
    return first + "".join(macros) + f"{{{{ m{length}('{name}') }}}}"


@pytest.mark.parametrize("length", [2, 3, 200])
def test_a_name_is_followed_through_any_number_of_macros(length):
    assert found(relay(length, "__class__")) == ["template.code"]
    assert found(relay(length, "tool_calls")) == []


def test_values_that_have_not_settled_are_no_pass(monkeypatch):
    monkeypatch.setattr("modelvet_hub.formats.templates.flow.MAX_WORK", 2000)
    assert found(relay(2, "tool_calls")) == []
    assert found(relay(200, "tool_calls")) == ["template.unreadable"]


def test_message_names_the_place_the_line_and_the_attribute():
    (finding,) = check_template("one\ntwo\n{{ x['__cl' ~ 'ass__'] }}", "key 'a.b'")
    assert finding.message.startswith("Line 3 of the chat template in key 'a.b' ")
    assert "'__class__'" in finding.message


UNREADABLE = {
    "syntax": "{% if %}",
    "unknown tag": "{% python %}",
    "long": "a" * (MAX_TEMPLATE_BYTES + 1),
    "long in bytes": "\u20ac" * (MAX_TEMPLATE_BYTES // 2),
    "brackets": "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}",
    "chain": "{{ a" + ".b" * 5000 + " }}",
    "blocks": "{% if a %}" * 2000 + "{% endif %}" * 2000,
    "digits": "{{ " + "9" * 5000 + " }}",
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_what_cannot_be_parsed_is_a_finding(kind):
    assert found(UNREADABLE[kind]) == ["template.unreadable"]


@pytest.mark.parametrize(
    "step", ["a ~ a", "[a, a]", "a + a", "a * 999999999", "a|replace('', a)", "a.center(99999999)"]
)
def test_constants_that_would_explode_are_not_built(step):
    bomb = "{% set a = 'ab' %}" + f"{{% set a = {step} %}}" * 100
    assert found(bomb + "{{ x.__class__ }}") == ["template.code"]


OPERANDS = st.sampled_from(["'a_b'", "''", "'%s{}'", "0", "-1", "2.5", "none", "v", "[]", "{}"])
SHAPES = st.sampled_from(
    [
        *("({} + {})", "({} * {})", "({} % {})", "({} ~ {})", "[{}, {}]", "{{{}: {} }}"),
        *("({})[{}]", "({})[::{}]", "({}).join({})", "({}).split({})", "({}).format(*{})"),
        *("({})|join({})", "({})|replace({})", "({})|map({})", "({}).get(1, {})"),
    ]
)
EXPRESSIONS = st.recursive(
    OPERANDS, lambda inner: st.builds(str.format, SHAPES, inner, inner), max_leaves=8
)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(EXPRESSIONS, EXPRESSIONS)
def test_no_expression_hides_a_later_escape(first, second):
    text = f"{{% set v = {first} %}}{{{{ x[{second}] }}}}{{{{ x.__class__ }}}}"
    assert found(text) == ["template.code"]


SOURCES = ["'a_b'", "'a_'", "'_'", "'ab'", "'%c'", "95", "1", "nothing", "lipsum", "{}.items()"]
STEPS = [
    *("A ~ B", "A + B", "A * 2", "A % B", "A[B]", "A[1:]", "A[-1]", "A.a", "A or B", "A.get('a')"),
    *("[A, B]", "{A: B}", "{'a': A}", "dict(A)", "dict(a=A)", "namespace(a=A)", "cycler(A).next()"),
    *("A.join(B)", "A.split(B)", "A.strip(B)", "A.format(B)", "A.items()", "A.copy()", "A.pop()"),
    *("A|replace(B, '')", "A|replace('a', B)", "A|join", "A|join(B)", "A|join(attribute=1)"),
    *("A|map('last')", "A|map('list')", "A|map(attribute=1)", "A|default(B)", "A|sum(start=[])"),
    *(f"A|{name}" for name in ("string", "list", "first", "last", "max", "reverse", "upper")),
    *(f"A|{name}" for name in ("sort", "dictsort", "items", "select", "tojson", "batch(1)")),
]


def test_the_ratings_hold_when_jinja_computes_the_value():
    """Grows expressions that evaluate, and compares each result with its rating."""
    generator, environment, pool, texts = random.Random(0), jinja2.Environment(), [*SOURCES], 0
    for _ in range(1200):
        a, b = generator.choice(pool), generator.choice(generator.choice([pool, SOURCES]))
        source = re.sub(
            "[AB]", lambda m, a=a, b=b: f"({a if m[0] == 'A' else b})", generator.choice(STEPS)
        )
        try:
            result = environment.compile_expression(source, undefined_to_none=False)()
        except Exception:
            continue
        if len(source) < 90 and not isinstance(result, jinja2.Undefined):
            pool.append(source)
        if isinstance(result, str) and "_" in result:
            texts += 1
            tree = parse(f"{{{{ {source} }}}}")
            rating = Flow(tree, ()).value(tree[2]).text
            least = Risk.PIECE if result == "_" else Risk.ANY if result[0] == "_" else Risk.WORD
            assert rating >= least, source
    assert texts > 100


def test_a_token_in_a_gguf_cannot_name_an_attribute():
    def model(template):
        keys = {"general.architecture": "llama", "tokenizer.chat_template": template}
        return gguf(keys)

    assert "template.code" in rules("m.gguf", model("{{ messages[bos_token] }}"))
    assert "template.code" not in rules("m.gguf", model("{{ bos_token }}{{ messages[0] }}"))


@pytest.mark.parametrize("name", ["marker", "e\u0301"])
@pytest.mark.parametrize("key", ["extra_special_tokens", "model_specific_special_tokens"])
@pytest.mark.parametrize("holder", ["tokenizer_config.json", "chat_template.jinja"])
def test_a_config_can_define_a_token_of_any_name(holder, key, name):
    def judged(template, defined):
        config = {key: {defined: "__class__"}, "chat_template": "{{ 1 }}"}
        files = {holder: template.encode()}
        if holder.endswith(".json"):
            config["chat_template"] = template
        files["tokenizer_config.json"] = json.dumps(config).encode()
        return [(path, finding.rule) for path, finding in across(files)]

    assert judged(f"{{{{ x[{name}] }}}}", name) == [(holder, "template.code")]
    assert judged(f"{{{{ x[{name}] }}}}", "other") == []
    assert judged(f"{{{{ {name} }}}}{{{{ x[i] }}}}", name) == []


# A speech model's template is a program of this size, made of passes over the text.
TEXT_PASS = """
{%- macro pass_THIS(text, place) -%}
  {%- set o = namespace(s='', at=place) -%}
  {%- for m in engine_scan(text, '(?<![%w_.])(%d+)' ~ WORD_END) | reverse -%}
    {%- set words = pass_LAST(m.groups | map(attribute='w') | join(' '), o.at).split(' ') -%}
    {%- set o.s = o.s ~ (SIGNS[words[-1][:3] | lower] if m.rule else ONES[o.at % place]) -%}
    {%- set o.at = o.at + m.text | replace('-', ' ') | length -%}
  {%- endfor -%}
  {{ o.s }}
{%- endmacro -%}
{%- macro rules_THIS() -%}
  {%- for place in [['after_sign', '[%w_]']] -%}{{ engine_sub(text, place[1]) }}{%- endfor -%}
{%- endmacro -%}
"""


def test_a_long_program_for_speech_passes_within_the_budget():
    start = "{% set WORD_END = '(?![%w_])' %}{% set SIGNS = {'_': 'underscore', '%': 'percent'} %}"
    passes = (TEXT_PASS.replace("THIS", str(n + 1)).replace("LAST", str(n)) for n in range(265))
    text = start + "".join(passes)
    assert len(text) > 155_000
    with Budget.for_repo(len(text)).in_force():
        assert found(text) == []


def test_parsing_is_charged_to_the_budget():
    with Budget(10_000).in_force(), pytest.raises(OverBudget):
        found("{{ a }}" * 1000)


def test_the_examples_in_the_docs():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    examples = re.findall(r"(.+)\{# (passes|template.code) #\}", page)
    assert len(examples) > 5
    assert [(text, (found(text) or ["passes"])[0]) for text, _ in examples] == examples


def test_a_template_that_many_files_hold_is_charged_once():
    costs = []
    for copies in (1, 10):
        budget = Budget(10**9)
        for _ in range(copies):
            with budget.in_force():
                assert found("{{ a }}" * 500 + "{{ a.__class__ }}") == ["template.code"]
        costs.append(budget.spent)
    assert costs[1] < 2 * costs[0]


def test_template_files():
    assert inspect("tool_use.JINJA", b"{{ x.role }}").format == "template"
    assert rules("chat_template.jinja", b"{{ x.role }}") == []
    assert rules("chat_template.jinja", b"{{ x.__class__ }}") == ["template.code"]
    assert rules("chat_template.jinja", b"\xff") == ["template.unreadable"]


def test_an_oversized_template_file_is_not_read():
    data = b" " * (MAX_TEMPLATE_BYTES + 1)
    assert rules("a.jinja", data) == ["template.unreadable"]
    assert requests("a.jinja", data) == 0


def test_real_templates_pass():
    """Those of ordinary.tar.xz are judged in test_corpora.py."""
    with tarfile.open(corpus_folder() / "templates.tar.xz") as archive:
        results = {
            member.name: rules("chat_template.jinja", archive.extractfile(member).read())
            for member in archive
            if member.isfile() and member.name.endswith(".jinja")
        }
    assert results
    assert {name: result for name, result in results.items() if result} == {}
