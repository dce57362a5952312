<?xml version="1.0" encoding="iso-8859-1"?>
<sspaceex xmlns="http://www-verimag.imag.fr/xml-namespaces/sspaceex" version="0.2" math="SpaceEx">
  <component id="tank">
    <note>A constant from the network and one from the configuration, an output, and guards of several forms.</note>
    <param name="x" type="real" local="false" d1="1" d2="1" dynamics="any"/>
    <param name="volume" type="real" local="false" d1="1" d2="1" dynamics="any"/>
    <param name="t" type="real" local="false" d1="1" d2="1" dynamics="any"/>
    <param name="rate" type="real" local="false" d1="1" d2="1" dynamics="const"/>
    <param name="top" type="real" local="false" d1="1" d2="1" dynamics="const"/>
    <param name="turn" type="label" local="true"/>
    <location id="1" name="filling" x="120.0" y="80.0">
      <invariant>0 &lt;= x &lt;= top &amp; volume == 3*x</invariant>
      <flow>x' == rate &amp; t' == 1</flow>
    </location>
    <location id="2" name="draining" x="400.0" y="80.0">
      <invariant>x &gt;= 0 &amp; volume == 3*x</invariant>
      <flow><![CDATA[x' == -2*rate &&
t' == 1]]></flow>
    </location>
    <transition source="1" target="2">
      <label>turn</label>
      <guard>volume &gt;= 3*top</guard>
    </transition>
    <transition source="2" target="1">
      <guard>x == 0</guard>
      <!-- <assignment>x := 1</assignment> -->
      <assignment>x := 0</assignment>
    </transition>
  </component>
  <component id="well">
    <param name="level" type="real" local="false" d1="1" d2="1" dynamics="any" controlled="true"/>
    <param name="volume" type="real" local="false" d1="1" d2="1" dynamics="any" controlled="true"/>
    <param name="t" type="real" local="false" d1="1" d2="1" dynamics="any" controlled="true"/>
    <param name="top" type="real" local="false" d1="1" d2="1" dynamics="const" controlled="true"/>
    <bind component="tank" as="tank_1">
      <map key="x">level</map>
      <map key="volume">volume</map>
      <map key="t">t</map>
      <map key="rate">0.5</map>
      <map key="top">top</map>
    </bind>
  </component>
</sspaceex>
