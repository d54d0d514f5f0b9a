package main

import (
	"cmp"
	"encoding/xml"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
)

// api is the list of APIs to which an element applies. The registry describes Vulkan SC too.
type api string

func (a api) vulkan() bool {
	return a == "" || slices.Contains(strings.Split(string(a), ","), "vulkan")
}

// decl is a C declaration: a member, a parameter or a prototype.
type decl struct {
	API    api    `xml:"api,attr"`
	Values string `xml:"values,attr"`
	Type   string `xml:"type"`
	Name   string `xml:"name"`
	Length string `xml:"enum"`      // an array's length, when it is a constant's name
	Text   string `xml:",chardata"` // const, stars and brackets
}

type typeDef struct {
	API      api    `xml:"api,attr"`
	Category string `xml:"category,attr"`
	NameAttr string `xml:"name,attr"`
	Name     string `xml:"name"`
	Base     string `xml:"type"`
	Members  []decl `xml:"member"`
}

type enumDef struct {
	API       api    `xml:"api,attr"`
	Name      string `xml:"name,attr"`
	Value     string `xml:"value,attr"`
	Bit       *int   `xml:"bitpos,attr"`
	Offset    *int   `xml:"offset,attr"`
	Extension int    `xml:"extnumber,attr"`
	Sign      string `xml:"dir,attr"`
}

type commandDef struct {
	API    api    `xml:"api,attr"`
	Proto  decl   `xml:"proto"`
	Params []decl `xml:"param"`
}

// registry holds vk.xml by name. Constants are Go expressions.
type registry struct {
	types     map[string]typeDef
	commands  map[string]commandDef
	constants map[string]string
}

func readRegistry(path string) (*registry, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var doc struct {
		Types      []typeDef    `xml:"types>type"`
		Commands   []commandDef `xml:"commands>command"`
		Enums      []enumDef    `xml:"enums>enum"`
		Promoted   []enumDef    `xml:"feature>require>enum"`
		Extensions []struct {
			Number int       `xml:"number,attr"`
			Enums  []enumDef `xml:"require>enum"`
		} `xml:"extensions>extension"`
	}
	if err := xml.Unmarshal(data, &doc); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	r := &registry{map[string]typeDef{}, map[string]commandDef{}, map[string]string{}}
	foreign := func(d decl) bool { return !d.API.vulkan() }
	for _, t := range doc.Types {
		if t.API.vulkan() {
			t.Members = slices.DeleteFunc(t.Members, foreign)
			r.types[cmp.Or(t.NameAttr, t.Name)] = t
		}
	}
	for _, c := range doc.Commands {
		if c.API.vulkan() {
			c.Params = slices.DeleteFunc(c.Params, foreign)
			r.commands[c.Proto.Name] = c
		}
	}
	r.addConstants(doc.Enums, 0)
	r.addConstants(doc.Promoted, 0)
	for _, e := range doc.Extensions {
		r.addConstants(e.Enums, e.Number)
	}
	return r, nil
}

func (r *registry) addConstants(enums []enumDef, extension int) {
	for _, e := range enums {
		switch {
		case !e.API.vulkan():
		case e.Bit != nil:
			r.constants[e.Name] = fmt.Sprintf("1 << %d", *e.Bit)
		case e.Offset != nil:
			// Each extension owns a thousand values, from a billion up.
			r.constants[e.Name] = e.Sign + strconv.Itoa(1e9+(cmp.Or(e.Extension, extension)-1)*1000+*e.Offset)
		case e.Value == "(~0ULL)":
			r.constants[e.Name] = "1<<64 - 1"
		case e.Value != "":
			r.constants[e.Name] = e.Value
		}
	}
}
