package expr

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/deltamount/deltamount/internal/testenv"
)

// portable expressions mean the same in Spark and in DuckDB.
var portable = []string{
	"i + l", "i - y", "i * i", "-i", "abs(i)", "l % 7", "i / 4", "d * 2", "d + f", "abs(d)", "m + m", "m * m", "m - i", "-w",
	"CAST(i AS DOUBLE)", "CAST(m AS DOUBLE)", "CAST(w AS DECIMAL(30,2))", "CAST(b AS INT)", "CAST(i AS BOOLEAN)",
	"CAST(ts AS DATE)", "CAST(dt AS TIMESTAMP)", "CAST(CAST(l AS STRING) AS BIGINT)", "round(m, 1)", "floor(m)", "ceil(m)",
	"coalesce(i, l, 0)", "nullif(i, 1)", "least(i, l)", "greatest(d, f)", "CASE WHEN b THEN s WHEN i > 0 THEN 'x' END",
	"CASE y WHEN 0 THEN m ELSE 1 END", "length(s)", "lower(s)", "upper(s)", "trim(s)", "ltrim(s)", "rtrim(s)", "s || 'x' || s",
	"substring(s, 2)", "substring(s, 2, 1)", "left(s, 2)", "right(s, 2)", "replace(s, 'a', 'xy')", "instr(s, 'b')", "concat_ws('-', s, s)",
	"year(dt)", "quarter(ts)", "month(ntz)", "day(dt)", "dayofyear(dt)", "weekofyear(dt)", "hour(ts)", "minute(ts)", "second(ts)",
	"EXTRACT(MONTH FROM dt)", "dt + 1", "ts + INTERVAL 1 MONTH", "ntz - INTERVAL 36 HOURS",
	"date_trunc('hour', ts)", "CAST(date_trunc('quarter', ts) AS DATE)", "CAST(date_trunc('week', dt) AS DATE)",
}

// sparkOnly expressions are checked against Spark in the slow suite.
var sparkOnly = []string{
	"y + 1", "y * 1.5", "l + f", "f * f", "f + 1", "f > 1.1", "d % 2", "i DIV 3", "m / 3", "m / nullif(i, 0)", "m % 0.3", "w / 7", "w * m", "w * 2",
	"w + m", "w + l", "w > l", "w % 3", "l = 9007199254740992D", "m = '1.1'", "i = '1'", "b = 'yes'", "dt < '2020-02-29 12:00:00'", "ts > ntz", "ntz > dt",
	"coalesce(m, i)", "coalesce(w, l)", "coalesce(f, i)", "coalesce(dt, ntz)", "if(b, y, 2S)", "isnan(d)", "round(d, 2)", "round(f, 1)", "round(w, 3)", "round(m)",
	"CAST(m AS INT)", "CAST(w AS FLOAT)", "CAST(w AS DOUBLE)", "CAST(l AS FLOAT)", "CAST(d AS FLOAT)", "CAST(d AS BOOLEAN)", "CAST(ts AS BIGINT)",
	"CAST(i AS TIMESTAMP)", "CAST(CAST(ts AS STRING) AS TIMESTAMP_NTZ)", "CASE WHEN abs(d) < 1e9 THEN CAST(d AS DECIMAL(12,2)) END",
	"CASE WHEN abs(f) < 1e9 THEN CAST(f AS DECIMAL(20,8)) END", "concat(s, i, dt)", "substring(s, i, y)", "left(s, i)", "right(s, i)", "octet_length(s)",
	"startswith(s, 'a')", "endswith(s, '')", "contains(s, 'b')", "instr(s, '')", "replace(s, 'b')", "length(d)", "s ILIKE 'a_'",
	"dayofweek(dt)", "weekday(ts)", "hour(dt)", "to_date(ntz)", "to_timestamp(dt)", "trunc(dt, 'MM')", "date_trunc('year', ntz)",
	"date_trunc('millisecond', ts)", "date_sub(ts, y)", "datediff(dt, ts)", "add_months(dt, y)", "dt - INTERVAL 2 WEEKS",
	"date_format(ts, 'yyyy-MM-dd-HH')", "date_format(dt, 'yy M d DDD EEEE MMMM')", "date_format(ntz, 'h:m:s.SSSSSS a')",
}

// portableTests are the conditions that randomCondition combines.
var portableTests = []string{
	"b", "i ? 2", "i ? l", "y ? 0", "i ? 1.5", "l ? 9007199254740992", "d ? 0", "d ? CAST('NaN' AS DOUBLE)", "d ? f", "f ? -1.5", "m ? 1.1", "m ? i",
	"w ? 1234567890123456789.0123456789", "w ? 0", "s ? 'ab'", "s ? 'abc'", "s ? 'ab😀'", "s ? ''", "dt ? DATE '2020-02-29'", "dt ? ts",
	"ts ? TIMESTAMP '2020-02-29 13:05:09.0004'", "ts ? '2024-01-31 23:59:59.999'", "ntz ? DATE '2020-02-29'", "year(ts) ? 2020", "month(dt) ? 2",
	"CAST(ts AS DATE) ? DATE '1970-01-01'", "date_trunc('hour', ts) ? '2024-01-31'", "ts + INTERVAL 1 DAY ? '2020-03-01'", "i + 1 ? 2", "i ? NULL",
	"i IS NULL", "s IS NOT NULL", "i IS DISTINCT FROM 1", "i IS NOT DISTINCT FROM l", "b IS NOT TRUE", "i IN (1, 3, 40000)", "i NOT IN (0, NULL)",
	"i IN (l, 2)", "s IN ('a', 'abd')", "m IN (0, 3)", "d IN (0, 2.5)", "i BETWEEN 0 AND 3", "dt NOT BETWEEN '1970-01-01' AND '2021-01-03'",
	"s LIKE 'a%'", "s LIKE 'ab%'", "s NOT LIKE 'a_b'", "s LIKE '%b%'", "s LIKE 'ab'", "s LIKE '%'", "s LIKE 'a%c'", "coalesce(i, 0) ? 0",
}

func randomCondition(random *rand.Rand, depth int) string {
	switch pick := random.IntN(6); {
	case depth == 0 || pick == 0:
		operator := []string{"=", "<>", "<", "<=", ">", ">="}[random.IntN(6)]
		return strings.ReplaceAll(portableTests[random.IntN(len(portableTests))], "?", operator)
	case pick == 1:
		return fmt.Sprintf("NOT (%s)", randomCondition(random, depth-1))
	case pick == 2:
		return fmt.Sprintf("(%s) IS NULL", randomCondition(random, depth-1))
	default:
		operator := []string{"AND", "OR"}[random.IntN(2)]
		return fmt.Sprintf("(%s) %s (%s)", randomCondition(random, depth-1), operator, randomCondition(random, depth-1))
	}
}

func TestAgreesWithDuckDB(t *testing.T) {
	agreeWithPeer(t, testenv.Python(t, "expressions.py", "duckdb"), portable)
}

// agreeWithPeer compares expressions, and random conditions, on sample rows. Types are compared if
// the peer gives them.
func agreeWithPeer(t *testing.T, peer *exec.Cmd, expressions []string) {
	random := rand.New(rand.NewPCG(6, 6))
	rows := sampleRows(random, 150)
	for range 300 {
		expressions = append(expressions, randomCondition(random, 2))
	}
	request, err := json.Marshal(map[string]any{"columns": samples, "rows": rows, "expressions": expressions})
	if err != nil {
		t.Fatal(err)
	}
	peer.Stdin = bytes.NewReader(request)
	var answers []struct {
		Type   string
		Values []string
	}
	if err := json.Unmarshal([]byte(testenv.Output(t, peer)), &answers); err != nil || len(answers) != len(expressions) {
		t.Fatalf("%d answers: %v", len(answers), err)
	}
	batch := sampleBatch(rows)
	for i, sql := range expressions {
		typ, values, err := evalAsText(t, sql, sampleSchema, batch)
		want := answers[i]
		if err != nil || want.Type != "" && want.Type != typ.String() {
			t.Errorf("%s: type %s, %v; the peer has %s", sql, typ, err, want.Type)
			continue
		}
		for row, got := range values {
			if got != want.Values[row] && (!isFloating(typ) || !sameFloat(got, want.Values[row], floatBits(typ))) {
				spelled, _ := json.Marshal(rows[row])
				t.Errorf("%s is %q on %s; the peer has %q", sql, got, spelled, want.Values[row])
				break
			}
		}
	}
}

// sameFloat compares by value, because the digits differ between peers and between versions of Java.
func sameFloat(a, b string, bits int) bool {
	x, xErr := strconv.ParseFloat(a, bits)
	y, yErr := strconv.ParseFloat(strings.Replace(b, "-nan", "nan", 1), bits)
	return xErr == nil && yErr == nil && compareFloats(x, y) == 0
}
