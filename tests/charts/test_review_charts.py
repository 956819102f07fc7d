from profiling.catalog.standings import Choices, Review
from profiling.charts import review_charts
from tests.teams import row_of

BOUND = {"bound_causes": ["input"]}


def test_the_sentence_counts_jobs_and_says_what_has_no_price_or_cost():
    rows = [
        row_of("vit/a", 1, 0.5, devices=8),
        row_of("vit/b", 2, 0, devices=8),
        row_of("bert/a", 1, 0.5, devices=2),
        row_of("gpt/a", 1, 0.25, price_per_device_hour=12),
        row_of("blind/a", 1, None),
    ]
    review = Review(rows, Choices(currency="EUR"))

    assert review_charts.review_sentence(review) == (
        "Fix gpt first: it loses 6.00 device-hours (72.00 EUR) a day. Together, 2 of 4 jobs lose "
        "30.0 device-hours a day (72.00 EUR for the 1 with a price). Another 1 job could not be "
        "costed."
    )
    assert review_charts.gains_sentence(review) == (
        "Since each job's first run, vit was fixed, which saves 96.0 device-hours a day."
    )


def test_an_upper_bound_reads_up_to_wherever_it_shows():
    rows = [
        row_of("vit/a", 1, 0.75, **BOUND),
        row_of("vit/b", 2, 0.5, **BOUND),
        row_of("bert/a", 1, 0.25, cause="idle"),
    ]
    review = Review(rows, Choices(price_per_device_hour=2))
    _, table = review_charts.review_table(review, review.latest)
    _, gains = review_charts.gains_table(review)

    assert review_charts.review_sentence(review).count("up to") == 2
    assert "saves up to 6.00 device-hours" in review_charts.gains_sentence(review)
    assert table[["Cost/day", "Device-h/day", "Lost"]].to_numpy().tolist() == [
        ["up to $24.00", "up to 12.0", "up to 50.0%"],
        ["$12.00", "6.00", "25.0%"],
    ]
    assert gains["Saved/day"].tolist() == ["up to $12.00"]
    assert review_charts.totals_chart(review).data[0].text == ("6.00", "up to 12.0")
    assert review_charts.review_values(review, review.latest)["Upper bound"].tolist() == [1, 0]


def test_a_trend_keeps_apart_and_names_runs_that_share_a_date():
    figure = review_charts.trend_chart([row_of("vit/before", 2, 0.5), row_of("vit/later", 2, 0)])

    assert len(set(figure.data[0].x)) == 2
    assert figure.layout.xaxis.ticktext == ("2026-03-02<br>before", "2026-03-02<br>later")
