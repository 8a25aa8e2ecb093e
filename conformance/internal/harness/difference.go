package harness

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

// difference is the first place at which two values differ.
type difference struct {
	// field is a path such as Metadata["role"], or "" for the whole value.
	field     string
	want, got string
	// rule is set if the difference is of a kind that breaks a rule of its own.
	rule string
}

func (d difference) String() string {
	return fmt.Sprintf("%s is %s, and should be %s", cmp.Or(d.field, "the value"), d.got, d.want)
}

// firstDifference describes two values that are not deeply equal.
func firstDifference[T any](want, got T) difference {
	d := *differenceAt("", reflect.ValueOf(&want).Elem(), reflect.ValueOf(&got).Elem())
	d.field = strings.TrimPrefix(d.field, ".")
	return d
}

// differenceAt returns nil for values that are equal, or that it may not look at.
func differenceAt(field string, want, got reflect.Value) *difference {
	if !want.IsValid() || !got.IsValid() {
		return &difference{field: field, want: show(want), got: show(got)}
	}
	if !want.CanInterface() || reflect.DeepEqual(want.Interface(), got.Interface()) {
		return nil
	}
	whole := &difference{field: field, want: show(want), got: show(got)}
	var inner *difference
	switch want.Kind() {
	case reflect.String:
		return differenceInText(field, want.String(), got.String())
	case reflect.Pointer:
		inner = differenceAt(field, want.Elem(), got.Elem())
	case reflect.Struct:
		wantTime, isTime := want.Interface().(time.Time)
		if isTime && wantTime.Equal(got.Interface().(time.Time)) {
			whole.rule = ruleUTC
		}
		for i := 0; inner == nil && i < want.NumField(); i++ {
			inner = differenceAt(field+"."+want.Type().Field(i).Name, want.Field(i), got.Field(i))
		}
	case reflect.Slice:
		for i := 0; inner == nil && i < min(want.Len(), got.Len()); i++ {
			inner = differenceAt(fmt.Sprintf("%s[%d]", field, i), want.Index(i), got.Index(i))
		}
	case reflect.Map:
		for _, key := range slices.Concat(sortedKeys(want), sortedKeys(got)) {
			if inner = differenceAt(field+"["+Clip(show(key))+"]", want.MapIndex(key), got.MapIndex(key)); inner != nil {
				break
			}
		}
	}
	whole.want, whole.got = Clip(whole.want), Clip(whole.got)
	return cmp.Or(inner, whole)
}

// differenceInText quotes long texts only around the first byte that differs.
func differenceInText(field, want, got string) *difference {
	const around = 40
	at := 0
	for at < min(len(want), len(got)) && want[at] == got[at] {
		at++
	}
	quote := func(text string) string {
		if len(text) <= 2*around {
			return strconv.Quote(text)
		}
		from, to := max(at-around, 0), min(at+around, len(text))
		return fmt.Sprintf("%q (bytes %d to %d of %d)", text[from:to], from, to, len(text))
	}
	d := &difference{field: field, want: quote(want), got: quote(got)}
	if strings.EqualFold(strings.TrimSpace(want), strings.TrimSpace(got)) {
		d.rule = ruleText
	}
	return d
}

// Show renders a value for a message. Its strings are quoted, and its fields that are zero are left out.
func Show[T any](value T) string { return Clip(show(reflect.ValueOf(&value).Elem())) }

func show(v reflect.Value) string {
	var parts []string
	switch v.Kind() {
	case reflect.Invalid:
		return "missing"
	case reflect.String:
		const longest, start = 100, 40
		if v.Len() > longest {
			return fmt.Sprintf("%q... (%d bytes)", v.String()[:start], v.Len())
		}
		return strconv.Quote(v.String())
	case reflect.Pointer:
		if v.IsNil() {
			return "nil"
		}
		return show(v.Elem())
	case reflect.Struct:
		if v.Type() == reflect.TypeFor[time.Time]() {
			return fmt.Sprint(v)
		}
		for field, value := range v.Fields() {
			if !value.IsZero() {
				parts = append(parts, field.Name+": "+show(value))
			}
		}
	case reflect.Slice:
		for _, item := range v.Seq2() {
			parts = append(parts, show(item))
		}
	case reflect.Map:
		for _, key := range sortedKeys(v) {
			parts = append(parts, show(key)+": "+show(v.MapIndex(key)))
		}
	default:
		return fmt.Sprint(v)
	}
	if v.Kind() != reflect.Struct && v.IsNil() {
		return "nil"
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

func sortedKeys(m reflect.Value) []reflect.Value {
	return slices.SortedFunc(m.Seq(), func(a, b reflect.Value) int { return cmp.Compare(show(a), show(b)) })
}

// Clip shortens a text that is too long for a message.
func Clip(text string) string {
	const most = 900
	if len(text) > most {
		return text[:most] + "..."
	}
	return text
}
