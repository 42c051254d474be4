-- An in-memory database is filled, indexed, updated, and queried with JSON and window functions.
CREATE TABLE orders AS
    SELECT value AS id, value * 7919 % 5003 AS customer, value * 31 % 9973 AS cents,
        json_object('note', printf('%.*c', value % 200, 'x'), 'sku', 'sku-' || (value % 977)) AS details
    FROM generate_series(1, 250000);
CREATE INDEX by_customer ON orders (customer, cents);
CREATE INDEX by_sku ON orders (json_extract(details, '$.sku'));
UPDATE orders SET details = json_set(details, '$.paid', cents) WHERE id % 3 = 0;
DELETE FROM orders WHERE id % 7 = 0;
SELECT sum(length(list)) FROM (SELECT json_group_array(json(details)) AS list FROM orders GROUP BY customer);
SELECT sum(running) FROM (SELECT sum(cents) OVER (PARTITION BY customer ORDER BY id) AS running FROM orders);
SELECT count(DISTINCT upper(details)) FROM orders;
